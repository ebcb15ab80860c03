import { randomBytes } from "node:crypto";
import { expect, test, vi } from "vitest";
import { uploadKernel, type UploadOptions } from "../../lib/hub/upload.js";
import { CPU_VARIANT, CUDA_VARIANT } from "../support/hub/fixtures.js";
import { faults, scratchFolder, useHub, variantFiles } from "../support/hub/index.js";
import type { Files } from "../support/hub/store.js";
import { binaryOf, fails, load, useSignedInHub } from "./helpers.js";

const REPO = "tester/demo";
const loadUpload = (version?: number) => load({ version, trustRemoteCode: true }, REPO);
const upload = async (files: Files, options: Partial<UploadOptions> = {}) =>
  uploadKernel(await scratchFolder(files), { repo: REPO, ...options });
const builds = (paths: string[]) => paths.filter((path) => path.startsWith("build/"));
const pathsOf = (...sets: Files[]) => sets.flatMap(Object.keys).sort();

test.each(["kernel", "model"] as const)(
  "an upload to a %s repo loads again, with its card on main",
  async (repoType) => {
    const hub = await useSignedInHub();
    hub.partSize = 100_000;
    const binary = randomBytes(250_000);
    const files = variantFiles(CPU_VARIANT, {
      binary,
      files: { "small.so": "one part", "sub dir/é #1.py": "" },
    });
    const extras = {
      "build/CARD.md": "# Demo",
      "benchmarks/benchmark.py": "",
      "benchmarks/notes.txt": "",
      ".env": "KEY",
    };
    const project = { ...files, ...extras, [`build/${CPU_VARIANT}/__pycache__/x.pyc`]: "" };
    const progress: unknown[] = [];
    const result = await upload(project, { repoType, onProgress: (event) => progress.push(event) });

    expect(result).toMatchObject({ status: "uploaded", branch: "v1", variants: [CPU_VARIANT] });
    expect(progress).toContainEqual(expect.objectContaining({ phase: "upload", loaded: binary.length + 8 }));
    expect([...hub.repo(REPO, repoType)!.branches.keys()]).toEqual(["main", "v1"]);
    expect(hub.files(REPO, "v1", repoType)).toEqual([
      ".gitattributes",
      "benchmarks/benchmark.py",
      ...pathsOf(files),
    ]);
    expect(hub.files(REPO, "main", repoType)).toEqual([".gitattributes", "README.md"]);
    expect(binaryOf(await loadUpload(1)).equals(binary)).toBe(true);
    expect(
      hub.requests.filter(({ path, headers }) => path.startsWith("/storage") && headers.authorization),
    ).toEqual([]);
    expect((await upload(project, { repoType })).status).toBe("no_changes");
  },
);

test("a new version inherits no build; an existing one keeps its other variants and loses stale files", async () => {
  const hub = await useSignedInHub();
  const old = variantFiles(CPU_VARIANT, { files: { "old.py": "" } });
  hub.publish(REPO, { ...old, ...variantFiles("torch-cuda") }, { branch: "main" });
  const v2 = (name: string, files = {}) => variantFiles(name, { files, metadata: { version: 2 } });

  await upload(v2(CPU_VARIANT, { "stale.py": "" }));
  expect(builds(hub.files(REPO, "v2"))).toEqual(pathsOf(v2(CPU_VARIANT, { "stale.py": "" })));
  await upload(v2(CUDA_VARIANT));
  await upload(v2(CPU_VARIANT));
  expect(builds(hub.files(REPO, "v2"))).toEqual(pathsOf(v2(CPU_VARIANT), v2(CUDA_VARIANT)));
  expect(hub.files(REPO, "main")).toEqual(expect.arrayContaining(Object.keys(old)));
});

test("parallel uploads of different variants to a new repo all arrive", async () => {
  const hub = await useSignedInHub();
  const sets = [CPU_VARIANT, CUDA_VARIANT, "tvm-ffi01-cpu-aarch64-linux"].map((name) => variantFiles(name));
  await Promise.all(sets.map((files) => upload(files)));
  expect(builds(hub.files(REPO, "v1"))).toEqual(pathsOf(...sets));
});

test.each([1, 2])(
  "cut off at any request, an upload of version %i leaves whole builds and can be repeated",
  async (version) => {
    const hub = await useSignedInHub();
    vi.spyOn(process, "emitWarning").mockReturnValue();
    const next = variantFiles(CPU_VARIANT, { binary: "new", metadata: { version } });
    for (let allowed = 0, finished = false; !finished; allowed++) {
      hub.repos.clear();
      hub.lfs.clear();
      hub.publish(REPO, variantFiles(CPU_VARIANT, { binary: "inherited" }), { branch: "main" });
      hub.publish(REPO, variantFiles(CPU_VARIANT, { binary: "old", files: { "old.py": "" } }));
      hub.inject(/./, (normal) => normal(), allowed);
      hub.inject(/./, faults.status(400));
      finished = await upload(next).then(Boolean, () => false);
      hub.clearFaults();
      expect(["old", "new"]).toContain(String(binaryOf(await loadUpload())));
      await upload(next);
      expect(String(binaryOf(await loadUpload(version)))).toBe("new");
      expect(builds(hub.files(REPO, `v${version}`))).toEqual(pathsOf(next));
    }
  },
);

test("a large upload is split between variants, never inside one", async () => {
  const hub = await useSignedInHub();
  hub.publish(REPO, {});
  const files = Object.fromEntries(Array.from({ length: 520 }, (_, i) => [`${i}.py`, ""]));
  await upload({ ...variantFiles(CPU_VARIANT, { files }), ...variantFiles(CUDA_VARIANT, { files }) });
  expect([...hub.repo(REPO)!.commits.values()].map((tree) => builds([...tree.keys()]).length)).toEqual([
    0, 0, 523, 1046,
  ]);
});

test("passing faults are retried, also with a file as the body", async () => {
  const hub = await useSignedInHub();
  hub.inject(/PUT/, faults.status(503), 2);
  hub.inject(/commit/, faults.status(502), 1);
  await upload(variantFiles(CPU_VARIANT, { binary: "sent thrice" }));
  expect(String(binaryOf(await loadUpload(1)))).toBe("sent thrice");
});

test("a missing approval, a bad token, a read token and a foreign owner are told apart", async () => {
  const hub = await useHub();
  const files = variantFiles(CPU_VARIANT);
  hub.approved = false;
  await fails(upload(files), "ACCESS_DENIED", /needs a Hub token/);
  vi.stubEnv("HF_TOKEN", "hf_wrong");
  await fails(upload(files), "ACCESS_DENIED", /token is not valid/);
  vi.stubEnv("HF_TOKEN", hub.token);
  await fails(upload(files), "NOT_APPROVED", /token is valid.*discussions.*--repo-type model/);
  await fails(upload(files, { repo: "others/demo" }), "ACCESS_DENIED", /not others or a member/);
  hub.inject(
    /whoami/,
    faults.editJson((me: object) => ({ ...me, auth: { accessToken: { role: "read" } } })),
    1,
  );
  await fails(upload(files), "ACCESS_DENIED", /can only read/);
  expect((await upload(files, { repoType: "model" })).status).toBe("uploaded");
});

test("--private creates a private repo, and never fills a public one", async () => {
  const hub = await useSignedInHub();
  await upload(variantFiles(CPU_VARIANT), { private: true });
  expect(hub.repo(REPO)!.private).toBe(true);
  hub.repo(REPO)!.private = false;
  await fails(upload(variantFiles(CUDA_VARIANT), { private: true }), "INVALID_ARGUMENT", /is public/);
  expect(hub.files(REPO, "v1").join()).not.toContain(CUDA_VARIANT);
});

test("a pull request leaves the branch as it is, and needs it to exist", async () => {
  const hub = await useSignedInHub();
  const head = hub.publish(REPO, variantFiles(CUDA_VARIANT));
  const result = await upload(variantFiles(CPU_VARIANT), { createPr: true });
  expect(result).toMatchObject({ status: "pull_request_created", pull_requests: [{ branch: "v1" }] });
  expect(hub.repo(REPO)!.branches.get("v1")).toBe(head);
  await fails(
    upload(variantFiles(CPU_VARIANT), { createPr: true, branch: "v2" }),
    "NOT_FOUND",
    /ask a maintainer/,
  );
});

test("a faulty build is refused before any request", async () => {
  const hub = await useSignedInHub();
  const files = variantFiles(CPU_VARIANT);
  await fails(upload({ "a.cu": "" }), "NOT_FOUND", /node-kernels build/);
  await fails(
    upload({ ...files, ...variantFiles(CUDA_VARIANT, { metadata: { version: 2 } }) }),
    "INVALID_FILE",
    /1, 2/,
  );
  await fails(upload({ ...files, [`build/${CPU_VARIANT}/.env`]: "KEY" }), "INTEGRITY", /\.env is not part/);
  await fails(
    upload({ ...files, [`build/${CPU_VARIANT}/metadata.json`]: "{" }),
    "INVALID_FILE",
    /metadata\.json/,
  );
  await fails(upload(files, { repo: "no-owner" }), "INVALID_ARGUMENT");
  expect(hub.requests).toEqual([]);
});
