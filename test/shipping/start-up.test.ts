// The package finds its own files from where it is installed, and from nothing else. It opens few of them.
import { join } from "node:path";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { scratchFolder } from "../support/hub/index.js";
import { evaluate, projectRoot, runNode } from "../support/process.js";

test("variables that are meant for cross-compiling do not change which addon loads", async () => {
  const elsewhere = await scratchFolder({ "build/Release/other.node": "not an addon" });
  const env = {
    npm_config_arch: "mips",
    npm_config_platform: "win32",
    LIBC: "musl",
    NODE_KERNELS_PREBUILD: elsewhere,
  };
  expect(await evaluate("return [...(await nk.Tensor.zeros([2]).toArray())];", env)).toEqual([0, 0]);
});

test.each(["index.js", "ops/index.js", "llm/index.js"])("importing %s opens few files", async (entry) => {
  const { metafile } = await build({
    entryPoints: [join(projectRoot, "dist", entry)],
    bundle: true,
    platform: "node",
    packages: "external",
    format: "esm",
    write: false,
    metafile: true,
  });
  const opened = new Set(Object.values(metafile.outputs).map(({ entryPoint }) => entryPoint));
  for (const file of opened) {
    for (const { path, kind, external } of metafile.inputs[file].imports)
      if (kind === "import-statement" && !external) opened.add(path);
  }
  expect(opened.size).toBeGreaterThan(1);
  expect(opened.size).toBeLessThanOrEqual(5);
});

test.each([
  ["esm", "index.js", "app.mjs"],
  ["cjs", "index.js", "app.cjs"],
  ["cjs", "llm/index.js", "app.cjs"],
] as const)("an %s bundle of %s says to mark the package external", async (format, entry, name) => {
  const outfile = join(await scratchFolder(), "out", name);
  const entryPoints = [join(projectRoot, "dist", entry)];
  await build({ entryPoints, outfile, format, bundle: true, platform: "node", logLevel: "silent" });
  const { code, stderr } = await runNode([outfile]);
  expect(code).toBe(1);
  expect(stderr).toMatch(/^KernelError: .*Mark it external.*--external:node-kernels/m);
});
