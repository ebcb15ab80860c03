// NVRTC needs no GPU when it is told the architecture, so all of this runs anywhere.
import {
  existsSync,
  mkdirSync,
  readdirSync,
  statSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import fc from "fast-check";
import { compile, loadModule } from "node-kernels";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { splitParameters, splitPrototype, withoutName } from "../../lib/loaders/module/module-parameters.js";
import { ensurePackages } from "../../lib/toolchain/packages.js";
import { scratchFolder } from "../support/hub/index.js";
import { evaluate, runScript, stubDriver } from "../support/process.js";

const STORE = 'extern "C" __global__ void store(int* out) { *out = VALUE; }';
const ptxOf = async (source: string, options = {}) =>
  Buffer.from((await compile(source, { arch: "compute_80", ...options })).image).toString();

let cache: string;
beforeEach(async () => {
  cache = await scratchFolder();
  vi.stubEnv("NODE_KERNELS_COMPILE_CACHE", cache);
});
afterEach(() => void vi.unstubAllEnvs());

describe.skipIf(existsSync("/usr/local/cuda"))("a CUDA_HOME", () => {
  const WITH_HEADERS = "#include <cuda_bf16.h>\n#include <cuda/std/cstdint>\n";
  const NO_DOWNLOAD = "/dev/null/toolchain";

  /** A toolkit made of links to folders of the pinned one. */
  async function toolkit(links: Record<string, string>) {
    const [pinned, home] = [join(await ensurePackages("nvrtc13"), "nvidia/cu13"), await scratchFolder()];
    for (const [path, target] of Object.entries(links)) {
      mkdirSync(dirname(join(home, path)), { recursive: true });
      symlinkSync(join(pinned, target), join(home, path));
    }
    vi.stubEnv("CUDA_HOME", home);
  }
  const compiles = async (prefix: string) =>
    expect(await ptxOf(prefix + STORE, { flags: ["-DVALUE=1234"] })).toContain("1234");

  test("with NVRTC and no headers compiles programs that include CUDA's", async () => {
    await toolkit({ lib64: "lib" });
    await compiles(WITH_HEADERS);
    await expect(ptxOf('#include "mistyped.h"')).rejects.toThrow(/mistyped\.h/);
  });

  test("with no headers needs no download for a program that includes none", async () => {
    await toolkit({ lib64: "lib" });
    vi.stubEnv("NODE_KERNELS_TOOLCHAIN_DIR", NO_DOWNLOAD);
    await compiles("");
    await expect(ptxOf(WITH_HEADERS)).rejects.toThrow(
      /cuda_bf16\.h.*none of CUDA's headers.*Could not fetch/s,
    );
  });

  test("with conda's layout uses its own headers", async () => {
    await toolkit({ lib: "lib", "targets/x86_64-linux/include": "include" });
    vi.stubEnv("NODE_KERNELS_TOOLCHAIN_DIR", NO_DOWNLOAD);
    await compiles(WITH_HEADERS);
  });
});

describe("compile", () => {
  test("takes flags, headers, CUDA's own headers, a BOM and CRLF", async () => {
    const source = `\uFEFF#include <cuda_bf16.h>\r\n#include <cuda/std/cstdint>\r\n#include "value.h"\r\n${STORE}`;
    const headers = { "value.h": "\uFEFF#define VALUE \\\r\n (BASE + 1)" };
    expect(await ptxOf(source, { headers, flags: ["-DBASE=1233"] })).toContain("1234");
  });

  test("gives the compiler's log, in errors and for warnings", async () => {
    await expect(ptxOf(`\n${STORE}`)).rejects.toMatchObject({
      code: "COMPILE_FAILED",
      message: expect.stringMatching(/source\.cu\(2\): error: identifier "VALUE" is undefined/),
    });
    for (let run = 0; run < 2; run++) {
      expect((await compile("__global__ void k() { int idle; }", { arch: "sm_80" })).log).toMatch(
        /warning.*"idle"/,
      );
    }
  });

  test.each([
    [{ flag: [] }, /no option "flag"/],
    [{ flags: "-O3" }, /flags must be an array/],
    [{ flags: ["-I/somewhere"] }, /use the includeDirs option/],
    [{ arch: "9.0" }, /arch must be/],
    [{ headers: { "a.h": "\0" } }, /no NUL/],
    [{ flags: ["--nonsense"] }, /--nonsense/],
    [{ names: ["absent<int>"] }, /absent/],
  ])("refuses %j", (options, message) => expect(ptxOf("", options)).rejects.toThrow(message));

  test("compiles for the GPU at hand, with an NVRTC that its driver can follow", async () => {
    const describeImage = `
      const image = Buffer.from((await nk.compile(${JSON.stringify(STORE)}, { flags: ["-DVALUE=1"] })).image);
      return image.toString("latin1").match(/(release \\d+)[^]*?(-arch|\\.target) (sm_\\w+)/).slice(1).filter((_, i) => i !== 1);`;
    const on = async (STUB_CUDA_GPUS: string) =>
      evaluate(describeImage, await stubDriver({ STUB_CUDA_GPUS }));
    expect(await on("9.0")).toEqual(["release 13", "sm_90a"]);
    expect(await on("20.0")).toEqual(["release 13", "sm_80"]);
  });

  test("does not crash a process that exits in the middle", async () => {
    const { code } = await runScript(`
      await nk.compile("", { arch: "sm_80" });
      nk.compile("#include <cuda/std/array>\\n#include <cooperative_groups.h>", { arch: "sm_80" });
      await new Promise(() => setTimeout(() => process.exit(0), 100));`);
    expect(code).toBe(0);
  });
});

describe("the cache of compile", () => {
  const entries = () => readdirSync(cache).map((name) => [name, statSync(join(cache, name)).ino]);

  test("serves a second call, and replaces a damaged entry", async () => {
    const source = `#define VALUE 77\n${STORE}`;
    const first = await ptxOf(source);
    const stored = entries();
    expect(stored).toHaveLength(1);
    expect([await ptxOf(source), entries()]).toEqual([first, stored]);
    truncateSync(join(cache, stored[0][0]), 100);
    expect(await ptxOf(source)).toBe(first);
    expect(statSync(join(cache, stored[0][0])).size).toBeGreaterThan(100);
  });

  test.each([
    ["through a folder", () => '#include "outer.h"'],
    ["by its full path", (folder: string) => `# include "${folder}/deep/inner.h"`],
    ["through a macro", () => '#define NAME "outer.h"\n#include NAME'],
  ])("sees a change in a header that is included %s", async (_, include) => {
    const folder = await scratchFolder({
      "outer.h": '#include "deep/middle.h"',
      "deep/middle.h": '#include "inner.h"',
    });
    for (const value of ["1111", "2222"]) {
      writeFileSync(join(folder, "deep/inner.h"), `#define VALUE ${value}`);
      expect(await ptxOf(`${include(folder)}\n${STORE}`, { includeDirs: [folder] })).toContain(value);
    }
  });

  test("tells flags and headers apart, also when they compile at once", async () => {
    const values = ["1111", "2222", "1111"];
    const byFlag = values.map((value) => ptxOf(STORE, { flags: [`-DVALUE=${value}`] }));
    const byHeader = values.map((value) =>
      ptxOf(`#include "v.h"\n${STORE}`, { headers: { "v.h": `#define VALUE ${value}` } }),
    );
    expect(await Promise.all([...byFlag, ...byHeader])).toEqual(
      [...values, ...values].map((value) => expect.stringContaining(value)),
    );
    expect(entries()).toHaveLength(4);
  });

  test("is done without where it cannot be written", async () => {
    writeFileSync(join(cache, "file"), "");
    vi.stubEnv("NODE_KERNELS_COMPILE_CACHE", join(cache, "file", "below"));
    expect(await ptxOf(STORE, { flags: ["-DVALUE=4321"] })).toContain("4321");
  });
});

describe("loadModule", () => {
  test("refuses every truncation of a cubin before the driver sees it", async () => {
    const { image } = await compile(STORE, { arch: "sm_80", flags: ["-DVALUE=1"] });
    fc.assert(
      fc.property(fc.integer({ min: 4, max: image.length - 1 }), (length) => {
        expect(() => loadModule(image.subarray(0, length))).toThrow(/cubin is truncated/);
      }),
      { seed: 4 },
    );
  });

  test.each([
    ["a path", "kernels.cubin", /contents, not its path/],
    ["CUDA C++", STORE, /use compile/],
    ["nothing", new Uint8Array(), /needs a cubin, a fatbin or PTX/],
    ["half a fatbin", Buffer.from("50ed55ba01001000ffff000000000000", "hex"), /fatbin is truncated/],
    ["a CPU binary", Buffer.concat([Buffer.from("\x7fELF"), Buffer.alloc(60)]), /binary for the CPU/],
    ["a number", 4, /must be a string or bytes/],
  ])("refuses %s", (_, image, message) => expect(() => loadModule(image)).toThrow(message));

  test("names the driver that it needs", async () => {
    const env = await stubDriver({ STUB_CUDA_VERSION: "12020" });
    const error = await evaluate('return failure(() => nk.loadModule(".version 8.0\\n"))', env);
    expect(error.message).toMatch(/driver for CUDA 12\.4.*is for 12\.2/);
  });

  test("takes declared parameters with or without their names", () => {
    for (const type of [
      "float",
      "unsigned",
      "unsigned int",
      "long long",
      "const int",
      "const float*",
      "Pair *",
    ]) {
      expect([withoutName(type), withoutName(`${type} x_1`)]).toEqual([type, type]);
    }
  });

  test("takes demangled prototypes apart", () => {
    const type = fc.constantFrom(
      "int",
      "float const*",
      "Pair<int, Box<char, 2> >",
      "void (*)(int, int)",
      "int (*) [4]",
    );
    fc.assert(
      fc.property(fc.constantFrom("k", "a::k", "k<int, (bool)1>"), fc.array(type), (name, types) => {
        const split = splitPrototype(`${name.includes("<") ? "void " : ""}${name}(${types.join(", ")})`);
        expect([split.name, splitParameters(split.parameters!)]).toEqual([name, types]);
      }),
      { seed: 4 },
    );
  });
});
