import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { readBuildConfig } from "../../lib/builder/build-config.js";
import { parseDependencies } from "../../lib/builder/build-step.js";
import { buildProject } from "../../lib/builder/build.js";
import { openProject } from "../../lib/builder/project.js";
import { scaffoldProject } from "../../lib/builder/scaffold.js";
import { selectTargets } from "../../lib/builder/targets.js";
import { scratchFolder, useHub } from "../support/hub/index.js";
import { CPU_VARIANT, cudaVariant, edit, fail, snapshot, succeed } from "./helpers.js";

async function newProject(license = "MIT") {
  const directory = await scratchFolder();
  await scaffoldProject({ directory, repoId: "tester/add-one", backends: ["all"], license });
  return { directory, config: join(directory, "build.toml") };
}

describe("init", () => {
  test("leaves a folder that is not empty alone, unless told to overwrite", async () => {
    const folder = await scratchFolder({ "notes.txt": "mine", "build.toml": "mine too" });
    const before = snapshot(folder);
    const args = ["init", ".", "--name", "tester/add-one"];
    expect((await fail(folder, args)).message).toMatch(/is not empty.*--overwrite/);
    expect(snapshot(folder)).toEqual(before);

    await succeed(folder, [...args, "--overwrite"]);
    expect(snapshot(folder)).toMatchObject({
      "notes.txt": "mine",
      "build.toml": expect.stringContaining("add-one"),
    });
  });

  test.each([
    [["--name", "tester/1st"], /cannot name a kernel/],
    [["--name", 'tester/a"; $(b)'], /is not a repo id/],
    [["--name", "tester/../up"], /is not a repo id/],
    [["--name", "tester/fine", "--backends", "cuda,metal"], /no back end "metal"/],
  ])("refuses %j and writes nothing", async (args, message) => {
    const folder = await scratchFolder();
    expect((await fail(folder, ["init", ...args])).message).toMatch(message);
    expect(snapshot(folder)).toEqual({});
  });

  test("takes the owner from the Hub account, and the name from the folder", async () => {
    const hub = await useHub();
    const folder = await scratchFolder();
    expect((await fail(folder, ["init", "My_Kernel"])).message).toContain("--name <owner>/My_Kernel");
    vi.stubEnv("HF_TOKEN", hub.token);
    await succeed(folder, ["init", "My_Kernel", "--backends", "cpu"]);
    expect((await readBuildConfig(join(folder, "My_Kernel"))).general).toMatchObject({
      name: "my-kernel",
      backends: ["cpu"],
      hub: { "repo-id": "tester/My_Kernel" },
    });
  });

  test("keeps any licence text as text", () =>
    fc.assert(
      fc.asyncProperty(
        fc.oneof(fc.string({ unit: "grapheme" }), fc.constantFrom('"\n[x]', "{{ name }}\\")),
        async (license) => {
          const { directory } = await newProject(license);
          expect((await readBuildConfig(directory)).general.license).toBe(license);
        },
      ),
      { seed: 4, numRuns: 25 },
    ));
});

describe("build.toml", () => {
  test("reads the same with a BOM and CRLF, and names the encoding when it is not UTF-8", async () => {
    const { directory, config } = await newProject();
    const text = readFileSync(config, "utf8");
    const clean = await readBuildConfig(directory);
    writeFileSync(config, `\uFEFF${text.replaceAll("\n", "\r\n")}`);
    expect(await readBuildConfig(directory)).toEqual(clean);
    writeFileSync(config, `\uFEFF${text}`, "utf16le");
    await expect(readBuildConfig(directory)).rejects.toThrow(/not UTF-8/);
  });

  test.each([
    ["license =", "licence =", /general\.licence: unknown key; expected one of .*license/],
    ["repo-id", "repo_id", /general\.hub\.repo_id: unknown key; expected one of repo-id, branch/],
    ['backend = "cuda"', 'backend = "cuda"\ncuda-flag = []', /kernel\.cuda\.cuda-flag: unknown key/],
    [
      'backend = "cuda"',
      'backend = "cuda"\ncuda-capabilities = ["sm_90"]',
      /"sm_90" is not a compute capability/,
    ],
    ['backend = "cuda"', 'backend = "gpu"', /kernel\.cuda\.backend: .*"gpu"/],
    ["[kernel.cpu]", "[kernels.cpu]", /kernels: unknown key/],
    ["version = 1", 'version = "1"', /general\.version: .*number/],
    ["version = 1", "version = ", /\n4: +version/],
    ["edition = 5", "edition = 99", /general\.edition/],
    ["[tvm-ffi]", "[torch-noarch]", /is Python source/],
    ["[tvm-ffi]", "[torch]\n[tvm-ffi]", /exactly one of the tables/],
    ["[tvm-ffi]", "[torch]\nstable-abi = 2.10", /torch\.stable-abi: expected a version such as "2\.10"/],
    ["[tvm-ffi]", '[torch]\nstable-abi = "2.99"', /no variant fits.*with torch 2\.16/],
    ["add_scalar.cu", "add_two.cu", /kernel\.cuda\.src names "src\/add_two.cu", but there is no such file/],
    ["src = []", 'src = []\ninclude = ["inc"]', /tvm-ffi\.include names "inc", but there is no such folder/],
    ["src = []", 'src = ["src/add_scalar.cu"]', /which the cpu variant cannot use/],
    ["depends = []", 'depends = ["boost"]', /depends names "boost"/],
    [/backends = .*/, 'backends = ["metal"]', /no variant fits/],
  ])("with %s made %j is refused before anything is written", async (from, to, message) => {
    const { directory, config } = await newProject();
    edit(config, from, to);
    const before = snapshot(directory);
    await expect(buildProject(directory)).rejects.toMatchObject({
      code: "INVALID_PROJECT",
      message: expect.stringMatching(message),
    });
    expect(snapshot(directory)).toEqual(before);
  });

  test("is asked for by name when it is missing or unreadable", async () => {
    const folder = await scratchFolder();
    expect((await fail(folder, ["build"])).message).toMatch(/There is no .*build\.toml/);
    mkdirSync(join(folder, "build.toml"));
    expect((await fail(folder, ["list-variants"])).message).toMatch(/Cannot read .*build\.toml/);
  });
});

describe("variants", () => {
  test("follow the back ends and the CUDA bounds", async () => {
    const { directory, config } = await newProject();
    expect(await succeed(directory, ["list-variants"])).toEqual([
      CPU_VARIANT,
      cudaVariant(),
      cudaVariant("cu128"),
    ]);
    edit(config, "[tvm-ffi]", '[general.cuda]\nminver = "12.9"\n[tvm-ffi]');
    expect(await succeed(directory, ["list-variants"])).toEqual([CPU_VARIANT, cudaVariant()]);
    edit(config, "minver", "maxver");
    expect(await succeed(directory, ["list-variants"])).toEqual([CPU_VARIANT, cudaVariant("cu128")]);
  });

  test("of a torch project follow its ABI for each back end, and its bounds", async () => {
    const { directory, config } = await newProject();
    const select = async (...wanted: string[]) =>
      selectTargets(await openProject(directory), wanted).map(({ name }) => name.replace(/-\w+-linux$/, ""));
    edit(config, "[tvm-ffi]", '[torch]\nmaxver = "2.13"');
    expect(await select()).toEqual([
      "torch213-cxx11-cpu",
      "torch212-cxx11-cpu",
      "torch213-cxx11-cu130",
      "torch212-cxx11-cu130",
    ]);
    expect(await select("cpu")).toEqual(["torch213-cxx11-cpu", "torch212-cxx11-cpu"]);
    expect(await select("torch211")).toEqual(["torch211-cxx11-cpu", "torch211-cxx11-cu130"]);
    await expect(select("torch21")).rejects.toMatchObject({ code: "NO_VARIANT" });

    edit(config, "[torch]", '[torch]\nminver = "2.13"\nstable-abi.cuda = "2.9"');
    expect(await select()).toEqual([
      "torch213-cxx11-cpu",
      "torch-stable-abi29-cu130",
      "torch-stable-abi29-cu128",
    ]);
  });

  test("an unknown one is answered with the known ones", async () => {
    const { directory } = await newProject();
    const error = await fail(directory, ["build", "--variant", "torch29-cu130-x86_64-linux"]);
    expect(error).toMatchObject({ code: "NO_VARIANT", message: expect.stringContaining(CPU_VARIANT) });
  });
});

test("a compiler's list of headers is read back whatever their names", () => {
  const path = fc.string({ unit: fc.constantFrom(..."ab/.é #$'"), minLength: 1 });
  const quote = (name: string) => name.replace(/[ #]/g, "\\$&").replaceAll("$", "$$$$");
  fc.assert(
    fc.property(fc.array(path), fc.constantFrom(":", " :"), (paths, colon) => {
      expect(parseDependencies(`x.o${colon} ${paths.map(quote).join(" \\\n  ")}\n`)).toEqual(paths);
    }),
    { seed: 4 },
  );
});
