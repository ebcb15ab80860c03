import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { KernelError } from "node-kernels";
import { explainLoadFailure, newestVersion, readElf } from "../../lib/loaders/elf/index.js";
import { afterAll, describe, expect, it } from "vitest";

const folder = mkdtempSync(join(tmpdir(), "elf-"));
afterAll(() => rmSync(folder, { recursive: true }));

function write(name, content) {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

function link(name, source, ...flags) {
  const path = join(folder, name);
  const common = ["-shared", "-fPIC", "-o", path, `-Wl,-soname,${name},-z,now`, `-L${folder}`];
  execFileSync("cc", ["-xc", "-", ...common, ...flags], { input: source });
  return path;
}

/** The explanation of what the real loader says about `path`. */
function loadFailure(path) {
  try {
    process.dlopen({ exports: {} }, path);
  } catch (error) {
    return explainLoadFailure(path, readElf(path), error.message);
  }
}

const SAMPLE = `
  #include <stdio.h>
  extern void optional(void) __attribute__((weak));
  void hello(const char* text) { puts(text); if (optional) optional(); }`;
const sample = link("libsample.so", SAMPLE);

describe("readElf", () => {
  it.each(["gnu", "sysv"])("reads a library with a %s hash table", (style) => {
    const elf = readElf(link(`lib${style}.so`, SAMPLE, `-Wl,--hash-style=${style}`, "-s"));
    expect(elf).toMatchObject({ machine: process.arch, soname: `lib${style}.so`, needed: ["libc.so.6"] });
    expect(elf.exports).toEqual(["hello"]);
    expect(elf.imports).toContainEqual({ name: "optional", weak: true });
    expect(elf.imports).toContainEqual({
      name: "puts",
      weak: false,
      library: "libc.so.6",
      version: expect.stringMatching(/^GLIBC_2\./),
    });
  });

  it("finds the imports of a library that exports nothing", () => {
    const elf = readElf(link("libhidden.so", SAMPLE, "-fvisibility=hidden"));
    expect(elf.exports).toEqual([]);
    expect(elf.imports.map(({ name }) => name)).toEqual(expect.arrayContaining(["puts", "optional"]));
  });

  it("agrees with nm and with Node about the C library", () => {
    const { sharedObjects, header } = process.report.getReport();
    const libc = sharedObjects.find((path) => /\/libc[.-]/.test(path));
    const listed = execFileSync("nm", ["-D", "--defined-only", libc], { encoding: "utf8" });
    const names = [...listed.matchAll(/^\w+ [^A] ([^@\n]+)/gm)].map((match) => match[1]);
    const elf = readElf(libc);
    expect(elf.exports.toSorted()).toEqual(names.toSorted());
    expect(Number(newestVersion(elf.definedVersions, "GLIBC").split(".")[1])).toBeLessThanOrEqual(
      Number(header.glibcVersionRuntime.split(".")[1]),
    );
  });

  it.each([
    ["version https://git-lfs.github.com/spec/v1\n", /Git LFS pointer/],
    ["<!doctype html>", /HTML/],
    [Buffer.from("cffaedfe0c000001", "hex"), /macOS library/],
    ["", /truncated: it has 0 bytes/],
    [readFileSync(sample).subarray(0, 5000), /truncated: it has 5000 bytes/],
  ])("names what a foreign or truncated file is (%#)", (content, message) => {
    expect(() => readElf(write("bad.so", content))).toThrow(message);
  });

  it("reads a corrupted file or refuses it as invalid, and nothing else", () => {
    const bytes = readFileSync(sample);
    const edits = fc.array(fc.tuple(fc.oneof(fc.nat(1500), fc.nat(bytes.length - 1)), fc.nat(255)));
    const property = fc.property(edits, (changes) => {
      const copy = Buffer.from(bytes);
      for (const [at, value] of changes) copy[at] = value;
      try {
        return Array.isArray(readElf(write("fuzz.so", copy)).imports);
      } catch (error) {
        return error instanceof KernelError && error.code === "INVALID_FILE";
      }
    });
    fc.assert(property, { seed: 3, numRuns: 500 });
  });
});

describe("explainLoadFailure", () => {
  const USER = "void f(void), g(void); void use(void) { f(); g(); }";
  const PROVIDER = "void f(void) {} void g(void) {}";

  it("names a missing library", () => {
    const gone = link("libgone.so", PROVIDER);
    const path = link("libneeds-gone.so", USER, "-lgone");
    rmSync(gone);
    expect(loadFailure(path)).toMatchObject({
      code: "LOAD_FAILED",
      message: expect.stringContaining("it needs the library libgone.so, which was not found"),
    });
  });

  it("names a missing symbol", () => {
    expect(loadFailure(link("libunbound.so", USER)).message).toMatch(/needs the symbol [fg], which none/);
  });

  it("names the highest glibc needed and the one present", () => {
    const script = (text) => `-Wl,--version-script=${write("versions.map", text)}`;
    link("libold.so", PROVIDER, script("GLIBC_2.100 { f; }; GLIBC_2.99 { g; };"));
    const path = link("libnew.so", USER, "-lold", `-Wl,-rpath,${folder}`);
    link("libold.so", PROVIDER, script("GLIBC_2.4 { f; }; GLIBC_2.28 { g; };"));
    expect(loadFailure(path).message).toContain("it needs glibc 2.100, and this machine has 2.28");
  });

  it("names another processor", () => {
    const bytes = readFileSync(sample);
    bytes.writeUInt16LE(243, 18);
    expect(loadFailure(write("riscv.so", bytes)).message).toContain("built for riscv64");
  });
});
