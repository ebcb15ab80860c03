import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { listKernelVariants, resolveLocalKernel } from "../../lib/hub/resolve.js";
import { listFiles } from "../../lib/hub/variants/index.js";
import { CPU_HOST, CPU_VARIANT, CUDA_VARIANT, H100_HOST } from "../support/hub/fixtures.js";
import { failure } from "../support/hub/http.js";
import { scratchFolder, useHub, variantFiles } from "../support/hub/index.js";
import {
  binaryOf,
  captureWarnings,
  downloadModelFiles,
  fails,
  goOffline,
  hubWithKernel,
  load,
  REPO,
  workIn,
} from "./helpers.js";

describe("versions and revisions", () => {
  test("a version gives the variant's folder, the commit and all of the metadata", async () => {
    const hub = await hubWithKernel({
      metadata: { "node-kernels": { format: 1 } },
      files: { "a b/é#?.py": "x" },
    });
    const kernel = await load();
    expect(kernel).toMatchObject({
      repo: REPO,
      version: 1,
      revision: hub.commit,
      variant: { name: CPU_VARIANT, abi: "tvm-ffi", backend: "cpu" },
      metadata: { "node-kernels": { format: 1 } },
      directory: join(
        hub.cache,
        "kernels--kernels-community--demo/snapshots",
        hub.commit,
        "build",
        CPU_VARIANT,
      ),
    });
    expect(await listFiles(kernel.directory)).toEqual([
      "__init__.py",
      "_demo.so",
      "a b/é#?.py",
      "metadata.json",
    ]);
    expect(await load()).toEqual(kernel);
  });

  test("no version means the highest, and an older one warns", async () => {
    const hub = await hubWithKernel();
    const warnings = captureWarnings();
    for (const branch of ["v10", "v2", "v11-beta"]) hub.publish(REPO, variantFiles(CPU_VARIANT), { branch });
    expect((await load({})).version).toBe(10);
    await load({ version: 2 });
    expect(warnings).toEqual([expect.stringContaining("version 10 is available")]);
    await fails(load({ version: 3 }), "NOT_FOUND", /no version 3 \(only 10, 2, 1\)/);
  });

  test("a repo with no versions gives main; a revision may be any branch", async () => {
    const hub = await useHub();
    const main = hub.publish(REPO, variantFiles(CPU_VARIANT), { branch: "main" });
    const topic = hub.publish(REPO, variantFiles(CPU_VARIANT), { branch: "fix/tail" });
    expect((await load({})).revision).toBe(main);
    expect((await load({ revision: "fix/tail" })).revision).toBe(topic);
    await fails(load({ revision: "nope" }), "NOT_FOUND", /no revision "nope"/);
    goOffline();
    expect((await load({ revision: "fix/tail" })).revision).toBe(topic);
  });

  test("a kernel in a model repo loads, and a typo is told apart from it", async () => {
    const hub = await useHub();
    hub.publish(REPO, variantFiles(CPU_VARIANT), { type: "model" });
    expect((await load()).directory).toContain("models--kernels-community--demo");
    await fails(
      load({}, "kernels-community/dmeo"),
      "NOT_FOUND",
      /Check the spelling; if it is private, set HF_TOKEN/,
    );
  });

  test.each<[unknown, object]>([
    ["demo", {}],
    ["a/b/c", {}],
    ["../b", {}],
    ["a/b--c", {}],
    ["a/b?x", {}],
    ["a/b\n", {}],
    [undefined, {}],
    [REPO, { version: "1" }],
    [REPO, { version: 1.5 }],
    [REPO, { version: 1, revision: "main" }],
    [REPO, { revision: "../../x" }],
    [REPO, { revision: "" }],
  ])("%j with %j is refused before any request", async (repo, options) => {
    const hub = await useHub();
    await fails(listKernelVariants(repo as string, CPU_HOST, options), "INVALID_ARGUMENT");
    expect(hub.requests).toEqual([]);
  });
});

describe("the choice of variant", () => {
  test("a build for other GPUs is refused before its binary is fetched", async () => {
    const hub = await useHub();
    hub.publish(REPO, variantFiles(CUDA_VARIANT, { archs: ["8.0", "9.0a"] }));
    const b200 = { ...CPU_HOST, cuda: { driver: [13, 0], capability: [10, 0] } } as const;
    await fails(load({ version: 1 }, REPO, b200), "NO_VARIANT", /8\.0, 9\.0a, but the GPU has 10\.0/);
    expect(await listKernelVariants(REPO, b200)).toMatchObject([{ accepted: false }]);
    expect(await listKernelVariants(REPO, H100_HOST)).toEqual([{ name: CUDA_VARIANT, accepted: true }]);
    expect(hub.takeRequests().join()).not.toMatch(/\.so|storage/);
  });

  test("of builds for one architecture each, only the matching one is transferred", async () => {
    const hub = await useHub();
    const sm90 = "tvm-ffi01-cu128-x86_64-linux";
    hub.publish(REPO, {
      ...variantFiles(CUDA_VARIANT, { archs: ["8.0"] }),
      ...variantFiles(sm90, { archs: ["9.0"] }),
    });
    expect((await load({}, REPO, H100_HOST)).variant.name).toBe(sm90);
    expect(hub.takeRequests().filter((line) => line.endsWith(".so"))).toEqual([
      expect.stringContaining(sm90),
    ]);
  });

  test("when nothing fits, the error gives each reason and a version that would", async () => {
    const hub = await useHub();
    hub.publish(REPO, { ...variantFiles("torch29-cxx11-cu128-x86_64-linux"), ...variantFiles("torch-cuda") });
    hub.publish(REPO, variantFiles(CUDA_VARIANT), { branch: "v3" });
    const message = /capability 9\.0.*install libtorch 2\.9 for CUDA 12\.8.*only Python.*Version 3 has one/s;
    await fails(load({ version: 1 }, REPO, H100_HOST), "NO_VARIANT", message);
  });

  test.each([
    ["{", /cannot be parsed/],
    ["[]", /malformed/],
    ['{"name":"demo","id":"../x"}', /malformed at "id"/],
  ])("the metadata %s refuses its variant, naming the fault", async (text, message) => {
    const hub = await hubWithKernel();
    hub.publish(REPO, { [`build/${CPU_VARIANT}/metadata.json`]: text });
    await fails(load(), "NO_VARIANT", message);
  });
});

describe("trust", () => {
  test.each(["strangers/demo", "tester/demo"])(
    "%s needs trustRemoteCode, cached and offline too",
    async (repo) => {
      const hub = await useHub();
      const revision = hub.publish(repo, variantFiles(CPU_VARIANT));
      await fails(load({}, repo), "UNTRUSTED", /trustRemoteCode: true/);
      await fails(load({ trustRemoteCode: "false" as never }, repo), "UNTRUSTED");
      expect(hub.takeRequests().join()).not.toMatch(/resolve|tree/);
      await load({ trustRemoteCode: true }, repo);
      await fails(load({ revision }, repo), "UNTRUSTED");
      goOffline();
      await fails(load({}, repo), "UNTRUSTED");
      expect((await load({ trustRemoteCode: true }, repo)).revision).toBe(revision);
    },
  );

  test("the Hub's last word on a publisher holds offline", async () => {
    const hub = await useHub();
    const revision = hub.publish("vendor/demo", variantFiles(CPU_VARIANT));
    hub.trusted.add("vendor");
    await load({}, "vendor/demo");
    goOffline();
    await load({}, "vendor/demo");
    vi.stubEnv("HF_HUB_OFFLINE", "0");
    hub.trusted.delete("vendor");
    await fails(load({}, "vendor/demo"), "UNTRUSTED");
    goOffline();
    await fails(load({ revision }, "vendor/demo"), "UNTRUSTED");
  });

  test("a repo that was handed to an untrusted owner is refused under its old name", async () => {
    const hub = await useHub();
    hub.publish("strangers/demo", variantFiles(CPU_VARIANT));
    hub.renamed.set(REPO, "strangers/demo");
    await fails(load(), "UNTRUSTED", /strangers/);
    expect((await load({ trustRemoteCode: true })).version).toBe(1);
    goOffline();
    await fails(load(), "UNTRUSTED");
  });
});

describe("kernel-status.toml", () => {
  const notice = (destination: string, more = "") => ({
    "kernel-status.toml": `\uFEFFkind = "redirect"\r\ndestination = "${destination}"\r\n${more}`,
  });
  const MOVED = "kernels-community/moved";

  test.each(["v1", "main"])("a notice on %s leads to the same version, offline too", async (branch) => {
    const hub = await useHub();
    const warnings = captureWarnings();
    const destination = `${MOVED}-${branch}`;
    hub.publish(REPO, notice(destination), { branch });
    const revision = hub.publish(destination, variantFiles(CPU_VARIANT));
    expect(await load()).toMatchObject({ repo: destination, revision });
    expect(warnings).toEqual([expect.stringContaining("has moved")]);
    goOffline();
    expect(await load()).toMatchObject({ repo: destination, revision });
  });

  test.each([
    ["", "main"],
    ['revision = "stable"', "stable"],
  ])("with %j, the destination's %s is used where it lacks the version", async (more, branch) => {
    const hub = await useHub();
    captureWarnings();
    hub.publish(REPO, notice(MOVED, more));
    const revision = hub.publish(MOVED, variantFiles(CPU_VARIANT), { branch });
    expect((await load()).revision).toBe(revision);
  });

  test("the destination must be trusted itself", async () => {
    const hub = await useHub();
    captureWarnings();
    hub.publish(REPO, notice("strangers/demo"));
    hub.publish("strangers/demo", variantFiles(CPU_VARIANT));
    await fails(load(), "UNTRUSTED", /strangers\/demo/);
    await load({ version: 1, trustRemoteCode: true });
    goOffline();
    await fails(load(), "UNTRUSTED", /strangers\/demo/);
  });

  test("a loop, a bad destination and an unknown kind are errors", async () => {
    const hub = await useHub();
    hub.publish(REPO, notice(REPO));
    await fails(load(), "HUB_ERROR", /redirects again/);
    hub.publish(REPO, notice("../../etc"));
    await fails(load(), "INVALID_FILE", /destination/);
    hub.publish(REPO, { "kernel-status.toml": 'kind = "gone"' });
    await fails(load(), "INVALID_FILE", /kind/);
  });
});

describe("kernels.lock", () => {
  test.each([
    ["current", (commit: string) => ({ dependency: { "repo-id": REPO, version: 1 }, lock: { commit } })],
    ["older", (commit: string) => ({ repo_id: REPO, sha: commit, variants: {} })],
  ])("a pin in the %s shape holds, and a warm load makes no request", async (_, entry) => {
    const hub = await hubWithKernel();
    hub.publish(REPO, variantFiles(CPU_VARIANT, { binary: "newer" }));
    const v2 = hub.publish(REPO, variantFiles(CPU_VARIANT), { branch: "v2" });
    const project = await scratchFolder({
      "kernels.lock": `\uFEFF[${JSON.stringify(entry(hub.commit))}]\r\n`,
    });
    workIn(join(project, "src"));
    expect((await load({})).revision).toBe(hub.commit);
    hub.takeRequests();
    expect(await load({})).toMatchObject({ revision: hub.commit, version: 1 });
    expect(hub.takeRequests()).toEqual([]);
    expect((await load({ version: 2 })).revision).toBe(v2);
  });

  test.each(["<<<<<<< HEAD", "{}", "[null]", `[{"repo_id":"${REPO}","sha":"../x"}]`])(
    "%s is an error, not an unpinned load",
    async (text) => {
      await hubWithKernel();
      workIn(await scratchFolder({ "kernels.lock": text }));
      await fails(load(), "INVALID_FILE", /kernels\.lock/);
    },
  );
});

describe("local kernels", () => {
  test.each(["", "build", `build/${CPU_VARIANT}`])(
    "LOCAL_KERNELS with the folder %j needs no Hub",
    async (path) => {
      const hub = await useHub();
      const project = await scratchFolder({ ...variantFiles(CPU_VARIANT), ...variantFiles(CUDA_VARIANT) });
      vi.stubEnv("LOCAL_KERNELS", `a/b=/nowhere:strangers/demo=${join(project, path)}`);
      const kernel = await load({ version: 7 }, "strangers/demo");
      expect(kernel).toMatchObject({
        repo: "strangers/demo",
        directory: join(project, "build", CPU_VARIANT),
      });
      expect((await listKernelVariants("strangers/demo", CPU_HOST))[0]).toEqual({
        name: CPU_VARIANT,
        accepted: true,
      });
      expect(hub.requests).toEqual([]);
    },
  );

  test("a bad setting, a missing folder, a foreign variant and a changed file are each named", async () => {
    await useHub();
    vi.stubEnv("LOCAL_KERNELS", "/just/a/path");
    await fails(load(), "INVALID_ARGUMENT", /owner\/name=path/);
    const project = await scratchFolder({
      ...variantFiles(CPU_VARIANT),
      [`build/${CPU_VARIANT}/_demo.so`]: "other",
    });
    await fails(resolveLocalKernel(join(project, "typo"), CPU_HOST), "NOT_FOUND", /does not exist/);
    await fails(resolveLocalKernel(project, H100_HOST), "NO_VARIANT", /backend: "cpu"/);
    await fails(resolveLocalKernel(project, CPU_HOST), "INTEGRITY", /_demo\.so has changed/);
  });
});

test("chosen files of a model are fetched, and found again offline", async () => {
  const hub = await useHub();
  const files = { "config.json": "{}", "model.safetensors": "weights", "onnx/model.bin": "unwanted" };
  hub.publish("maker/model", files, { type: "model", branch: "main" });
  const include = (path: string) => /\.(json|safetensors)$/.test(path);
  const folder = await downloadModelFiles("maker/model", { include });
  expect(await listFiles(folder)).toEqual(["config.json", "model.safetensors"]);
  goOffline();
  expect(await downloadModelFiles("maker/model", { include })).toBe(folder);
  await fails(downloadModelFiles("maker/model", { include: () => true }), "NOT_CACHED");
});

test("a private repo loads with the token", async () => {
  const hub = await hubWithKernel({ binary: "private" });
  hub.repo(REPO)!.private = true;
  await fails(load(), "NOT_FOUND");
  captureWarnings();
  vi.stubEnv("HF_TOKEN", "hf_wrong");
  await fails(load(), "ACCESS_DENIED", /token is not valid/);
  vi.stubEnv("HF_TOKEN", hub.token);
  expect(String(binaryOf(await load()))).toBe("private");
});

describe("with an expired login", () => {
  function expire(hub: Awaited<ReturnType<typeof useHub>>, message = "OAuth token verification failed") {
    vi.stubEnv("HF_TOKEN", hub.token);
    hub.inject(/./, (normal, { headers }) => (headers.authorization ? failure(401, message) : normal()));
    hub.takeRequests();
    return captureWarnings();
  }

  test.each(["kernel", "model"] as const)(
    "a public %s repo loads, and the token is tried once",
    async (type) => {
      const hub = await useHub();
      hub.publish(REPO, variantFiles(CPU_VARIANT, { binary: "public" }), { type });
      const warnings = expire(hub, `OAuth token verification failed (${type})`);
      expect(String(binaryOf(await load()))).toBe("public");
      expect(hub.requests.filter(({ headers }) => headers.authorization)).toHaveLength(1);
      expect(warnings).toEqual([expect.stringMatching(/rejected the token.*OAuth/)]);
    },
  );

  test("a public repo loads whatever the 401 says", async () => {
    expire(await hubWithKernel({ binary: "public" }), "No.");
    expect(String(binaryOf(await load()))).toBe("public");
  });

  test("a private repo loads from the cache, or else the login is blamed", async () => {
    const hub = await hubWithKernel();
    hub.repo(REPO)!.private = true;
    vi.stubEnv("HF_TOKEN", hub.token);
    const kernel = await load();
    expire(hub);
    expect(await load()).toEqual(kernel);
    await fails(load({ version: 2 }), "ACCESS_DENIED", /OAuth token verification failed.*log in again/);
  });

  test("a gated repo blames the login", async () => {
    const hub = await hubWithKernel();
    hub.inject(/resolve/, () => failure(401, "Access is restricted", "GatedRepo"));
    expire(hub);
    await fails(load(), "ACCESS_DENIED", /log in again/);
  });
});
