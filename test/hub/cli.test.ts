import { readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { CPU_VARIANT, CUDA_VARIANT, H100_HOST } from "../support/hub/fixtures.js";
import { faults, scratchFolder, useHub, variantFiles } from "../support/hub/index.js";
import { runNode } from "../support/process.js";
import { captureWarnings, goOffline, hubWithKernel, load, REPO, useSignedInHub, workIn } from "./helpers.js";
import { createSigstore } from "./sigstore.js";

const CPU = ["--backend", "cpu", "--cpu", "x86_64"];
const H100 = ["--capability", "9.0", "--cuda", "13.0", "--cpu", "x86_64"];

const cli = (...args: string[]) => runNode(["dist/cli/main.js", ...args]);

async function cliJson(...args: string[]) {
  const { code, stdout, stderr } = await cli(...args, "--json");
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

const exits = (code: number, stream: "stdout" | "stderr", text: RegExp) => ({
  code,
  [stream]: expect.stringMatching(text),
});
const project = (dependencies: object) =>
  scratchFolder({ "package.json": `\uFEFF${JSON.stringify({ kernels: { dependencies } })}` });

test("help ends with 0, misuse with 2, and a failure with 1 and its code", async () => {
  await useHub();
  expect(await cli("--help")).toMatchObject(exits(0, "stdout", /upload.*lock.*verify/s));
  expect(await cli("uplaod")).toMatchObject(exits(2, "stderr", /Did you mean upload/));
  expect(await cli("info", REPO, "--version", "1x")).toMatchObject(exits(2, "stderr", /whole number/));
  expect(await cli("info", REPO, "--capability", "9.0")).toMatchObject(
    exits(2, "stderr", /both --capability and --cuda/),
  );
  const { code, stdout } = await cli("info", REPO, "--json", ...CPU);
  expect([code, JSON.parse(stdout).error.code]).toEqual([1, "NOT_FOUND"]);
});

describe("lock and download", () => {
  test("fill a cache for another machine, which then loads with the Hub gone", async () => {
    const hub = await hubWithKernel();
    const commit = hub.publish(REPO, variantFiles(CUDA_VARIANT, { archs: ["9.0a"] }));
    const folder = await project({ [REPO]: 1 });
    await cliJson("lock", folder);
    expect(JSON.parse(await readFile(join(folder, "kernels.lock"), "utf8"))).toEqual([
      { dependency: { "repo-id": REPO, version: 1 }, lock: { commit } },
    ]);
    hub.publish(REPO, variantFiles(CUDA_VARIANT, { binary: "published later" }));
    expect(await cliJson("download", folder, ...H100)).toMatchObject([{ variant: CUDA_VARIANT, commit }]);
    expect(hub.takeRequests().filter((line) => line.includes("storage"))).toHaveLength(1);

    workIn(folder);
    expect((await load({}, REPO, H100_HOST)).revision).toBe(commit);
    expect(hub.requests).toEqual([]);
    expect(await cliJson("download", folder, "--all-variants")).toHaveLength(2);
    goOffline();
    expect((await load()).revision).toBe(commit);
  });

  test("a redirect is pinned at both ends, and Python's dependencies with it", async () => {
    const hub = await useHub();
    captureWarnings();
    const [moved, helper] = ["kernels-community/moved", "kernels-community/helper"];
    hub.publish(REPO, { "kernel-status.toml": `kind = "redirect"\ndestination = "${moved}"` });
    const metadata = { "kernel-depends": [{ "repo-id": helper, version: 1 }] };
    const commit = hub.publish(moved, variantFiles(CPU_VARIANT, { metadata }));
    hub.publish(helper, variantFiles("torch-cpu", { metadata }));
    const folder = await scratchFolder({
      "pyproject.toml": `[tool.kernels.dependencies]\r\n"${REPO}" = 1\r\n`,
    });
    expect(await cliJson("lock", folder)).toMatchObject([{ repo: REPO }, { repo: moved }, { repo: helper }]);
    hub.publish(moved, variantFiles(CPU_VARIANT, { binary: "published later" }));
    expect(await cliJson("download", folder, ...CPU)).toMatchObject([{ repo: moved, commit }]);
    workIn(folder);
    hub.takeRequests();
    expect((await load()).revision).toBe(commit);
    expect(hub.requests).toEqual([]);
  });

  test("a failed lock keeps the old file", async () => {
    const hub = await hubWithKernel();
    hub.publish("strangers/demo", variantFiles(CPU_VARIANT));
    for (const [dependencies, message] of [
      [{ [REPO]: 1, "strangers/demo": 1 }, /--trust-remote-code/],
      [{ [REPO]: 4 }, /no version 4/],
      [{ [REPO]: "^1" }, /package\.json is malformed/],
      [{}, /declares no kernels/],
    ] as const) {
      const folder = await project(dependencies);
      await writeFile(join(folder, "kernels.lock"), "[]");
      expect(await cli("lock", folder)).toMatchObject(exits(1, "stderr", message));
      expect(await readFile(join(folder, "kernels.lock"), "utf8")).toBe("[]");
    }
  });

  test("download takes a repo and named variants, and does not call a stale cache a success", async () => {
    const hub = await hubWithKernel();
    expect(await cliJson("download", REPO, "--version", "1", "--variant", CPU_VARIANT)).toHaveLength(1);
    expect(await cli("download", REPO, "--variant", "typo")).toMatchObject(
      exits(1, "stderr", /no variant typo.*tvm-ffi01/s),
    );
    expect(await cli("download", await scratchFolder(), ...CPU)).toMatchObject(
      exits(1, "stderr", /node-kernels lock/),
    );
    hub.inject(/./, faults.status(503));
    expect(await cli("download", REPO, ...CPU)).toMatchObject(exits(1, "stderr", /503/));
  });
});

test("versions and info say what fits, and fetch no binary", async () => {
  const hub = await hubWithKernel();
  hub.publish(REPO, variantFiles(CUDA_VARIANT, { metadata: { version: 2, license: "MIT\u001b[2J" } }), {
    branch: "v2",
  });
  expect(await cli("versions", REPO, ...H100)).toMatchObject(
    exits(0, "stdout", /Version 2.*chosen.*Version 1.*cpu back end/s),
  );
  const { stdout } = await cli("info", REPO, ...CPU);
  expect(stdout).toMatch(/License +MIT.*cuda back end/s);
  expect(stdout).not.toContain("\u001b");
  expect(await cliJson("info", REPO, "--version", "1", ...CPU)).toMatchObject({
    commit: hub.commit,
    metadata: { version: 1 },
  });
  expect(hub.takeRequests().join()).not.toContain(".so");
  const local = await scratchFolder(variantFiles(CPU_VARIANT));
  expect(await cliJson("info", local, ...CPU)).toMatchObject({
    variants: [{ name: CPU_VARIANT, accepted: true }],
  });
});

test("verify passes signed variants, and unsigned ones only when told to", async () => {
  const hub = await hubWithKernel();
  const { trustedRoot, signBlob } = await createSigstore();
  const files = variantFiles(CUDA_VARIANT);
  const path = `build/${CUDA_VARIANT}/metadata.json`;
  const identity = "https://example.com/signer";
  hub.publish(REPO, { ...files, [`${path}.sigstore`]: await signBlob(files[path] as string, { identity }) });
  const keys = ["--trusted-root", join(await scratchFolder({ "root.json": trustedRoot }), "root.json")];
  const verify = (...args: string[]) => cli("verify", REPO, "1", ...keys, ...args);

  expect(await verify(...H100)).toMatchObject(exits(1, "stdout", /not an accepted signer/));
  const all = ["--all-variants", "--certificate-identity", identity];
  expect(await verify(...all)).toMatchObject(exits(1, "stdout", /not signed.*signed by/s));
  expect((await verify(...all, "--filter-unsigned")).code).toBe(0);
  const local = await scratchFolder(files);
  await rm(join(local, "build", CUDA_VARIANT, "_demo.so"));
  expect(await cli("verify", local, "--filter-unsigned")).toMatchObject(
    exits(1, "stdout", /_demo\.so is missing/),
  );
});

describe("upload and delete", () => {
  const REPO = "tester/demo";

  test("the branch is the flag's, else build.toml's, else the version's, and is printed", async () => {
    const hub = await useSignedInHub();
    const general =
      '\uFEFF[general]\r\nname = "demo"\r\nversion = 1\r\nlicense = "MIT"\r\nbackends = ["cpu"]\r\n';
    const project = (more: string) =>
      scratchFolder({
        // The binary is not a real library, and only those of Linux variants are checked.
        ...variantFiles("tvm-ffi01-cpu-aarch64-darwin"),
        "build.toml": `${general}[tvm-ffi]\r\nsrc = []\r\n[general.hub]\r\nrepo-id = "${REPO}"\r\n${more}`,
      });
    const configured = await project('branch = "configured"');
    const output = join(configured, "result.json");
    expect((await cli("upload", configured, "--branch", "flagged")).stdout).toContain("branch flagged");
    expect((await cli("upload", configured, "--output-json", output)).stdout).toContain("branch configured");
    expect(JSON.parse(await readFile(output, "utf8"))).toMatchObject({ status: "uploaded", repo_id: REPO });
    expect(JSON.parse((await cli("upload", await project(""), "--json")).stdout).branch).toBe("v1");
    expect([...hub.repo(REPO)!.branches.keys()]).toEqual(["main", "flagged", "configured", "v1"]);
  });

  test("delete needs --yes, and takes a branch or the repo", async () => {
    const hub = await useSignedInHub();
    hub.publish(REPO, variantFiles(CPU_VARIANT));
    expect(await cli("delete", REPO)).toMatchObject({ code: 2, stderr: expect.stringContaining("--yes") });
    expect((await cli("delete", REPO, "--yes", "--branch", "")).code).toBe(2);
    expect((await cli("delete", REPO, "--yes", "--branch", "v1")).code).toBe(0);
    expect([...hub.repo(REPO)!.branches.keys()]).toEqual(["main"]);
    expect(await cli("delete", REPO, "--yes", "--repo-type", "model")).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("no model repo"),
    });
    expect((await cli("delete", REPO, "--yes")).code).toBe(0);
    expect(hub.repo(REPO)).toBeUndefined();
    expect(await cliJson("delete", REPO, "--yes", "--missing-ok")).toMatchObject({ status: "missing" });
  });
});
