import { execFileSync } from "node:child_process";
import { cpSync, existsSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { getLocalKernel } from "node-kernels";
import { describe, expect, test } from "vitest";
import { checkBeforeUpload } from "../../lib/builder/upload-checks.js";
import { readElf } from "../../lib/loaders/elf/index.js";
import { toolchainDirectory } from "../../lib/toolchain/packages.js";
import { ensurePortableCompiler } from "../../lib/toolchain/portable-compiler.js";
import { useSignedInHub } from "../hub/helpers.js";
import { scratchFolder, variantFiles } from "../support/hub/index.js";
import { buildFixture, hasMicromamba } from "../support/native.js";
import { projectRoot } from "../support/process.js";
import { cli, CPU_VARIANT, cudaVariant, edit, fail, readJson, snapshot, succeed } from "./helpers.js";

/** Laid out as kernel-builder's projects are. It uses tvm-ffi's C interface alone, which compiles at once. */
const PROJECT = {
  "build.toml": `
    [general]
    name = "the-answer"
    version = 3
    license = "MIT"
    backends = ["cpu", "cuda", "xpu"]
    python-depends = ["einops"]
    cuda.python-depends = ["nvidia-cutlass-dsl"]
    hub.repo-id = "tester/the-answer"

    [tvm-ffi]
    src = ["tvm-ffi-ext/binding.cpp"]
    pyext = ["json"]

    [kernel.plain]
    backend = "cpu"
    depends = []
    src = ["-my é/answer.cpp", "in clude/base.h"]
    include = ["in clude"]
    cxx-flags = ["-DEXTRA=2"]

    [kernel.gpu]
    backend = "cuda"
    depends = []
    src = ["-my é/answer.cu"]
    include = ["in clude"]
    cuda-flags = ["-DEXTRA=3"]
    cuda-capabilities = ["9.0a", "7.0", "8.0+PTX"]

    [kernel.later]
    backend = "cuda"
    depends = []
    cuda-minver = "99"
    src = ["absent.cu"]

    [kernel.intel]
    backend = "xpu"
    depends = ["sycl_tla"]
    src = ["absent.cpp"]`,
  "tvm-ffi-ext/binding.cpp": `
    #include <tvm/ffi/c_api.h>
    #ifdef CUDA_KERNEL
    #include <cuda_runtime.h>
    #endif
    int answer();
    extern "C" int __tvm_ffi_answer(void*, const TVMFFIAny*, int32_t, TVMFFIAny* result) {
      result->type_index = kTVMFFIInt;
      result->v_int64 = answer();
      return 0;
    }`,
  "-my é/answer.cpp": '#include "base.h"\nint answer() { return BASE + EXTRA; }',
  "-my é/answer.cu": '#include "base.h"\n__global__ void idle() {}\nint answer() { return BASE + EXTRA; }',
  "in clude/base.h": "#define BASE 40",
  "tvm-ffi-ext/the_answer/__init__.py": '__all__ = ["ask", "layers"]',
  "tvm-ffi-ext/the_answer/layers/__init__.py": "class Oracle: pass",
  "tvm-ffi-ext/the_answer/table.json": "{}",
  "tvm-ffi-ext/the_answer/notes.txt": "not shipped",
  "CARD.md":
    "\uFEFF{{ repo_id }} v{{ version }}\r\n{% for name in functions + layers %}\r\n- {{ name }}\r\n{% endfor %}",
};

const BUILD = ["build", "--variant", "cpu"];
const build = async (folder: string) => (await succeed(folder, BUILD))[0];
const answer = async (folder: string) => (await getLocalKernel(folder, { backend: "cpu" })).ops.answer();

describe("build", () => {
  test("makes a variant of a kernel-builder project, the same in any folder", async () => {
    const folder = await scratchFolder(PROJECT);
    const { id, directory } = await build(folder);
    expect(await answer(folder)).toBe(42);
    const files = ["__init__.py", "_ops.py", `${id}.so`, "layers/__init__.py", "table.json"];
    const metadata = readJson(directory, "metadata.json");
    expect(metadata).toMatchObject({ version: 3, "python-depends": ["einops"], backend: { type: "cpu" } });
    expect(Object.keys(metadata.digest.files)).toEqual(files);
    expect(readFileSync(join(folder, "build/CARD.md"), "utf8")).toBe(
      "tester/the-answer v3\n- ask\n- Oracle\n",
    );

    const other = await scratchFolder(PROJECT);
    await build(other);
    expect(snapshot(join(other, "build"))).toEqual(snapshot(join(folder, "build")));
  });

  test("compiles only what a change reaches", async () => {
    const folder = await scratchFolder(PROJECT);
    const first = await build(folder);
    expect(first).toMatchObject({ compiled: 2, changed: true });
    const signature = join(first.directory, "metadata.json.sigstore");
    writeFileSync(signature, "{}");
    expect(await build(folder)).toEqual({ ...first, compiled: 0, changed: false });
    expect(existsSync(signature)).toBe(true);

    edit(join(folder, "in clude/base.h"), "40", "50");
    const second = await build(folder);
    expect([second.compiled, await answer(folder)]).toEqual([1, 52]);
    expect(existsSync(join(first.directory, `${first.id}.so`))).toBe(false);

    edit(join(folder, "build.toml"), "EXTRA=2", "EXTRA=5");
    const third = await build(folder);
    expect([third.compiled, await answer(folder)]).toEqual([1, 55]);

    edit(join(folder, "tvm-ffi-ext/the_answer/table.json"), "{}", "[]");
    const fourth = await build(folder);
    expect(fourth).toMatchObject({ compiled: 0, changed: true });
    expect(new Set([first.id, second.id, third.id, fourth.id]).size).toBe(4);

    rmSync(join(fourth.directory, "_ops.py"));
    expect(await build(folder)).toEqual(fourth);
  });

  test("keeps the last good variant when a build fails", async () => {
    const folder = await scratchFolder(PROJECT);
    await build(folder);
    const good = snapshot(join(folder, "build"));
    const cases = [
      ["-my é/answer.cpp", "\nint answer() { return nonsense; }", /answer\.cpp:2:.*nonsense/],
      ["-my é/answer.cpp", "", /undefined reference to `answer\(\)'/],
      ["tvm-ffi-ext/binding.cpp", "", /exports no op/],
      ["signature.json", '{ "ops": { "anwser": { "parameters": [] } } }', /"anwser".*exports only answer/],
      ["signature.json", '{ "ops": { "answer": { "params": [] } } }', /signature\.json is malformed/],
      ["signature.json", "{", /signature\.json cannot be parsed/],
    ] as const;
    for (const [path, text, message] of cases) {
      writeFileSync(join(folder, path), text);
      expect((await fail(folder, BUILD)).message).toMatch(message);
      expect(snapshot(join(folder, "build"))).toEqual(good);
      if (path in PROJECT) writeFileSync(join(folder, path), PROJECT[path]);
    }
  });

  test("points out older variants that would be loaded in its place", async () => {
    const folder = await scratchFolder({ ...PROJECT, [`result/${CPU_VARIANT}/metadata.json`]: "{}" });
    expect((await cli(folder, BUILD)).stderr).toContain(`upload: ${folder}/result/${CPU_VARIANT}`);
  });

  test("finds a dependency in CUTLASS_SRC_DIR", async () => {
    const folder = await scratchFolder({ ...PROJECT, "lib/include/cutlass/base.h": "#define BASE 7" });
    edit(join(folder, "build.toml"), "depends = []", 'depends = ["cutlass_4_5"]');
    edit(join(folder, "-my é/answer.cpp"), "base.h", "cutlass/base.h");
    expect((await fail(folder, BUILD, { CUTLASS_SRC_DIR: "" })).message).toMatch(/Set CUTLASS_SRC_DIR/);
    await succeed(folder, BUILD, { CUTLASS_SRC_DIR: "lib" });
    expect(await answer(folder)).toBe(9);
  });

  test("links the libraries that the flags name, OpenMP among them", async () => {
    const helper = await scratchFolder({ "helper.cc": "int helper() { return 100; }" });
    const folder = await scratchFolder({
      ...PROJECT,
      "-my é/answer.cpp": `int helper();
        int answer() {
          int threads = 0;
          #pragma omp parallel num_threads(3) reduction(+ : threads)
          threads = 1;
          return helper() + threads;
        }`,
    });
    const archive = () => {
      execFileSync("c++", ["-fPIC", "-c", "helper.cc"], { cwd: helper });
      execFileSync("ar", ["rc", join(folder, "in clude/libhelper.a"), "helper.o"], { cwd: helper });
    };
    archive();
    edit(join(folder, "build.toml"), '"-DEXTRA=2"', '"-fopenmp", "-Lin clude", "-lhelper"');
    await build(folder);
    expect(await answer(folder)).toBe(103);

    edit(join(helper, "helper.cc"), "100", "200");
    archive();
    await expect(checkBeforeUpload(folder, {})).rejects.toThrow("is older than in clude/libhelper.a");
    expect([(await build(folder)).compiled, await answer(folder)]).toEqual([0, 203]);
  });

  test("links cuBLAS", async () => {
    const folder = await scratchFolder({
      ...PROJECT,
      "-my é/answer.cu": "#include <cublas_v2.h>\nint answer() { return cublasDestroy(nullptr); }",
    });
    edit(join(folder, "build.toml"), '"-DEXTRA=3"', '"-lineinfo", "-lcublas"');
    edit(join(folder, "build.toml"), /cuda-capabilities = .*/, 'cuda-capabilities = ["9.0"]');
    const [{ directory, id }] = await succeed(folder, ["build", "--variant", "cu130"]);
    expect(readElf(join(directory, `${id}.so`)).needed).toContain("libcublas.so.13");
  });

  test("writes compile_commands.json, even when a file does not compile", async () => {
    const folder = await scratchFolder({
      ...PROJECT,
      "-my é/answer.cpp": "nonsense",
      "compile_commands.json": JSON.stringify([
        { directory: "/", file: "/deleted.cu", arguments: [] },
        { directory: "/", file: process.execPath, arguments: [] },
      ]),
    });
    await fail(folder, BUILD);
    const commands = readJson(folder, "compile_commands.json");
    expect(commands.map(({ file }) => file)).toEqual([
      process.execPath,
      join(folder, "tvm-ffi-ext/binding.cpp"),
      join(folder, "-my é/answer.cpp"),
    ]);
    // The command holds all that the file needs: its include folder and its macro.
    writeFileSync(join(folder, "-my é/answer.cpp"), '#include "base.h"\nstatic_assert(BASE + EXTRA == 42);');
    const [program, ...args] = commands[2].arguments;
    execFileSync(program, args, { cwd: commands[2].directory });
  });

  test("describes the kernel's own ops in the card that init writes", async () => {
    const parameters = [
      { name: "sums", type: "tensor", role: "output", dtypeOf: "rows", shape: ["n"] },
      { name: "rows", type: "tensor", shape: ["n", "d"] },
      { name: "scale", type: "float", default: { size: "d", power: -0.5 } },
    ];
    const folder = await scratchFolder({
      ...PROJECT,
      "signature.json": JSON.stringify({ ops: { answer: { parameters } } }),
      "CARD.md": readFileSync(join(projectRoot, "templates/project/CARD.md")),
    });
    await build(folder);
    const card = readFileSync(join(folder, "build/CARD.md"), "utf8");
    expect(card).toContain("kernel.ops.answer.run(rows, scale)");
    expect(card).toContain("kernel.answer(sums, rows, scale)");
    expect(card).toContain("- `sums`: output tensor, the dtype of `rows`, shape `[n]`\n");
    expect(card).toContain("- `scale`: float, `d ** -0.5` by default\n");
    expect(card).not.toMatch(/add.?(one|scalar)/i);
  });

  test("records the commit, and whether the sources differ from it", async () => {
    const folder = await scratchFolder(PROJECT);
    const identity = [
      "-c",
      "user.name=test",
      "-c",
      "user.email=test@example.com",
      "-c",
      "commit.gpgsign=false",
    ];
    const git = (...args: string[]) =>
      String(execFileSync("git", [...identity, ...args], { cwd: folder })).trim();
    const provenance = async () =>
      readJson((await build(folder)).directory, "metadata.json").provenance.kernel;
    git("init", "--quiet");
    git("add", ".");
    git("commit", "--quiet", "--message", "Start");
    await build(folder);
    expect(await provenance()).toEqual({ commit: git("rev-parse", "HEAD"), dirty: false });
    edit(join(folder, "in clude/base.h"), "40", "41");
    expect(await provenance()).toMatchObject({ dirty: true });
  });

  test("compiles CUDA with no GPU, for the capabilities that the toolkit knows", async () => {
    const signature = { ops: { answer: { parameters: [] } } };
    const folder = await scratchFolder({
      ...PROJECT,
      "signature.cuda.json": `\uFEFF${JSON.stringify(signature)}`,
    });
    const args = ["build", "--variant", cudaVariant()];
    // The pinned compilers need no other program: no Python, and no gcc of the system's.
    if (hasMicromamba) await ensurePortableCompiler();
    const [{ directory }] = await succeed(folder, args, hasMicromamba ? { PATH: await scratchFolder() } : {});
    expect(readJson(directory, "metadata.json")).toMatchObject({
      backend: { type: "cuda", archs: ["8.0+PTX", "9.0a"] },
      "python-depends": ["einops", "nvidia-cutlass-dsl"],
      "node-kernels": { format: 1, ...signature },
    });
    if (hasMicromamba) expect(await succeed(folder, ["check-abi"])).toMatchObject({ ok: true });
    expect(await succeed(folder, args)).toMatchObject([{ compiled: 0, changed: false }]);

    edit(join(folder, "build.toml"), /cuda-capabilities = .*/, 'cuda-capabilities = ["3.5"]');
    expect((await fail(folder, args)).message).toMatch(/kernel\.gpu is for the capabilities \[3\.5\]/);
  });

  test("never lets a shell read a folder's name", async () => {
    const folder = join(await scratchFolder(), "a;b'$(touch marker)");
    cpSync(await scratchFolder(PROJECT), folder, { recursive: true });
    await build(folder);
    expect(await answer(folder)).toBe(42);
    expect((await fail(folder, ["build", "--variant", cudaVariant()])).message).toMatch(
      /let a shell interpret/,
    );
    expect(existsSync(join(folder, "marker"))).toBe(false);
  });
});

describe("a built library names none of the author's folders", () => {
  // __FILE__ is used in host and in device code, in a header that is found by an absolute path.
  const HEADER = `#define BASE 40
    const char* volatile where = __FILE__;
    #ifdef __CUDACC__
    __global__ void name(const char** out) { *out = __FILE__; }
    #endif`;

  test.each([CPU_VARIANT, cudaVariant()])("%s", async (variant) => {
    const home = join(await scratchFolder({ "a, private=home/headers/where.h": HEADER }), "a, private=home");
    symlinkSync(home, `${home}-link`);
    const folder = await scratchFolder({
      ...PROJECT,
      "in clude/base.h": `#include "${home}/headers/where.h"`,
    });
    edit(join(folder, "build.toml"), /cuda-capabilities = .*/, 'cuda-capabilities = ["8.0+PTX"]');
    edit(join(folder, "build.toml"), '"-DEXTRA=3"', '"-DEXTRA=3", "--no-compress"');
    const env = { HOME: `${home}-link`, NODE_KERNELS_TOOLCHAIN_DIR: toolchainDirectory() };
    const [{ directory }] = await succeed(folder, ["build", "--variant", variant], env);
    const text = Object.values(snapshot(directory)).join();
    expect(text.includes("home/headers/where.h")).toBe(true);
    expect(text.match(/.{0,40}(private=home|\/hub .{2,3}-).{0,40}/)?.[0]).toBeUndefined();
    expect(Object.keys(readJson(directory, "metadata.json")["node-kernels-sources"].files)).toContain(
      "in clude/base.h",
    );
  });
});

describe("upload", () => {
  const UPLOAD = ["upload", ...(hasMicromamba ? [] : ["--skip-abi-check"])];

  test("refuses a build that is older than any of its sources, before any request", async () => {
    const hub = await useSignedInHub();
    const original = await scratchFolder(PROJECT);
    await build(original);
    // A copy has new time stamps and the same contents.
    const folder = join(await scratchFolder(), "copy");
    cpSync(original, folder, { recursive: true });
    const changes: [path: string, text: string | undefined][] = [
      ["-my é/answer.cpp", "int answer() { return 1; }"],
      ["in clude/base.h", undefined],
      ["build.toml", PROJECT["build.toml"].replace("version = 3", "version = 4")],
      ["signature.cpu.json", "{}"],
      ["tvm-ffi-ext/the_answer/added.py", ""],
      ["CARD.md", "new"],
    ];
    const write = (path: string, text?: string) =>
      text === undefined ? rmSync(join(folder, path)) : writeFileSync(join(folder, path), text);
    for (const [path, text] of changes) {
      write(path, text);
      await expect(checkBeforeUpload(join(folder, "build", CPU_VARIANT), {})).rejects.toMatchObject({
        code: "INVALID_PROJECT",
        message: expect.stringContaining(`is older than ${path}\n`),
      });
      write(path, PROJECT[path]);
    }
    edit(join(folder, "in clude/base.h"), "40", "41");
    expect((await fail(folder, UPLOAD)).message).toContain(
      `build/${CPU_VARIANT} is older than in clude/base.h`,
    );
    expect(hub.requests).toEqual([]);

    await build(folder);
    write("-my é/answer.cu", "// Only the CUDA variant reads this.");
    edit(join(folder, "build.toml"), 'tester/the-answer"', 'tester/renamed" # Not part of the build.');
    expect(await succeed(folder, UPLOAD)).toMatchObject({ status: "uploaded", repo_id: "tester/renamed" });
  });

  test("takes a variant with no record of its sources, as 0.1.0 built them, and one with no sources", async () => {
    await useSignedInHub();
    const folder = await scratchFolder(PROJECT);
    const { directory } = await build(folder);
    const artefact = await scratchFolder({ "build.toml": PROJECT["build.toml"] });
    cpSync(join(folder, "build"), join(artefact, "build"), { recursive: true });
    expect(await succeed(artefact, UPLOAD)).toMatchObject({ status: "uploaded" });

    const metadata = { ...readJson(directory, "metadata.json"), "node-kernels-sources": undefined };
    writeFileSync(join(directory, "metadata.json"), JSON.stringify(metadata));
    expect(await answer(folder)).toBe(42);
    expect(await succeed(folder, UPLOAD)).toMatchObject({ status: "uploaded" });
  });
});

describe("check-abi", () => {
  test("names a symbol that is too new and fails, and so does upload", async () => {
    const hub = await useSignedInHub();
    const folder = await scratchFolder({
      "libc.c": "void old_call(void) {}\nvoid new_call(void) {}",
      "libc.map": "GLIBC_2.28 { old_call; };\nGLIBC_2.29 { new_call; };",
      "kernel.c": "void old_call(void), new_call(void);\nvoid run(void) { old_call(); new_call(); }",
    });
    const libc = await buildFixture(join(folder, "libc.c"), {
      flags: [`-Wl,--version-script=${folder}/libc.map`],
    });
    const library = await buildFixture(join(folder, "kernel.c"), { flags: [libc] });
    const project = await scratchFolder({
      ...variantFiles(CPU_VARIANT, { binary: readFileSync(library) }),
      ...variantFiles("torch29-metal-aarch64-darwin", { binary: "not an ELF file" }),
    });
    const { code, stdout } = await cli(project, ["check-abi"]);
    expect(code).toBe(1);
    expect(stdout).toMatch(/needs GLIBC_2\.29 of .* for new_call; manylinux_2_28 allows up to GLIBC_2\.28/);
    expect(stdout).not.toContain("old_call");

    const upload = ["upload", "--repo-id", "tester/demo"];
    expect((await fail(project, upload)).message).toMatch(/_demo\.so needs GLIBC_2\.29 of .* for new_call/);
    expect(hub.requests).toEqual([]);
    expect(await succeed(project, [...upload, "--skip-abi-check"])).toMatchObject({ status: "uploaded" });
  });

  test("does not pass what it could not check", async () => {
    const folder = await scratchFolder({ "text.so": "not a library" });
    expect(await fail(folder, ["check-abi"])).toMatchObject({ code: "NOT_FOUND" });
    expect(await fail(folder, ["check-abi", "text.so"])).toMatchObject({ code: "INVALID_FILE" });
  });
});
