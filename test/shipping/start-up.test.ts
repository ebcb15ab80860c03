// The package finds its own files from where it is installed, and from nothing else. It opens few of them.
import { readFileSync } from "node:fs";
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

/** The package's files that an import of `entry` opens at once. */
async function filesOf(entry: string) {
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
  return [...opened];
}

test.each(["index.js", "ops/index.js", "llm/index.js"])("importing %s opens few files", async (entry) => {
  const { length } = await filesOf(entry);
  expect(length).toBeGreaterThan(1);
  expect(length).toBeLessThanOrEqual(10);
});

test.each(["hub/worker.js", "llm/grammar/worker.js", "cli/commands/download.js", "distributed/index.js"])(
  "%s loads neither the ops nor the language models",
  async (entry) => {
    const code = (await filesOf(entry)).map((file) => readFileSync(file, "utf8")).join();
    expect(code).toContain("class extends Error");
    expect(code).not.toMatch(/function (loadModel|matmul)\(/);
  },
);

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
