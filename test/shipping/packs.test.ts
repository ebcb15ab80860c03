// Packs of device code, loaded into the stub driver from a copy of the package.
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { brotliCompressSync, crc32 } from "node:zlib";
import fc from "fast-check";
import { afterAll, beforeEach, expect, test } from "vitest";
import { native } from "../../lib/runtime/native/binding.js";
import { Pack } from "../../lib/runtime/native/pack.js";
import { hostPlatform } from "../../lib/base/declaration.js";
import { projectRoot, runNode, stubDriver } from "../support/process.js";

const copy = mkdtempSync(join(tmpdir(), "packs-"));
afterAll(() => rmSync(copy, { recursive: true }));
for (const path of ["dist", "templates", "package.json", "toolchain.json"]) {
  cpSync(join(projectRoot, path), join(copy, path), { recursive: true });
}
const name = "cuda13-ptx";
const folder = join(copy, "prebuilds/device", name);
const [index, addOne] = [join(folder, "pack.json"), join(folder, "add_one.ptx.br")];
mkdirSync(folder, { recursive: true });
for (const path of ["node_modules", `prebuilds/${hostPlatform}`])
  symlinkSync(join(projectRoot, path), join(copy, path));

const PTX = ".version 8.0\n.entry nk_add_one\0";

function writePack({ text = PTX, ...changes } = {}) {
  const compressed = brotliCompressSync(text);
  writeFileSync(addOne, compressed);
  const modules = [
    { file: "add_one.ptx.br", crc32: crc32(compressed), kernels: ["nk_add_one"] },
    { file: "absent.ptx.br", crc32: 0, kernels: ["nk_decode_f16_1"] },
  ];
  writeFileSync(index, JSON.stringify({ name, sources: native().kernelSources, modules, ...changes }));
}
beforeEach(() => writePack());

async function runAddOne() {
  const script = `
    import { getKernel, Tensor } from "node-kernels";
    try {
      const kernel = await getKernel("builtin:add-one");
      kernel.run(Tensor.empty([4]));
      console.log(JSON.stringify({ variant: kernel.variant }));
    } catch ({ name, code, message }) {
      console.log(JSON.stringify({ name, code, message }));
    }`;
  const env = await stubDriver({ NODE_KERNELS_FLAVOUR: "" });
  return JSON.parse((await runNode(["--input-type=module", "--eval", script], env, copy)).stdout);
}

test("a kernel loads its own module and no other", async () => {
  expect(await runAddOne()).toEqual({ variant: name });
});

test.each([
  ["a missing module", () => rmSync(addOne), "NO_PREBUILD", `${addOne} is missing`],
  ["a missing index", () => rmSync(index), "NO_PREBUILD", `${index} is missing`],
  [
    "a truncated module",
    () => writeFileSync(addOne, readFileSync(addOne).subarray(0, 9)),
    "LOAD_FAILED",
    addOne,
  ],
  ["a module that the driver refuses", () => writePack({ text: "other\0" }), "LOAD_FAILED", addOne],
  ["another version's pack", () => writePack({ sources: "0" }), "LOAD_FAILED", index],
  ["another architecture's pack", () => writePack({ name: "cuda13-sm75" }), "LOAD_FAILED", index],
  ["a pack without the kernel", () => writePack({ modules: [] }), "LOAD_FAILED", index],
])("%s is an error that names the file", async (_, damage, code, text) => {
  damage();
  expect(await runAddOne()).toEqual({ name: "KernelError", code, message: expect.stringContaining(text) });
});

test("a changed byte anywhere gives the right module or an error that names a file", () => {
  const read = () => {
    const pack = new Pack(folder, { name, sources: native().kernelSources });
    return pack.read(pack.moduleOf("nk_add_one")).toString();
  };
  const property = fc.property(fc.constantFrom(index, addOne), fc.nat(), fc.nat(255), (path, at, byte) => {
    writePack();
    const bytes = readFileSync(path);
    bytes[at % bytes.length] = byte;
    writeFileSync(path, bytes);
    let text;
    try {
      text = read();
    } catch (error) {
      return void expect(error).toMatchObject({
        name: "KernelError",
        message: expect.stringContaining(folder),
      });
    }
    expect(text).toBe(PTX);
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});
