// Part of `npm run lint`. Each source folder may import only from the folders listed before it, so there are no
// circles between folders. docs/development.md says what each folder does.
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import ts from "typescript";
import { packageRoot } from "../lib/base/declaration.js";
import { main, sourceFiles } from "./shell.js";

const LAYERS = [
  "cuda/primitives",
  "cuda/cpu",
  "cuda/launch",
  "cuda/lines",
  "cuda/formats",
  "cuda/ops/*",
  "cuda/ops/quantized",
  "cuda/megakernel",
  "cuda/megakernel/*",

  "binding/os",
  "binding/core",
  "binding/call",
  "binding/abi",
  "binding/abi/torch",
  "binding/abi/torch/*",
  "binding/abi/builtin",
  "binding/exports",

  "lib/base",
  "lib/toolchain/wheels",
  "lib/toolchain",
  "lib/runtime/native",
  "lib/runtime/device",
  "lib/runtime/tensor",
  "lib/testing",
  "lib/kernel",
  "lib/ops/common",
  "lib/ops/quantized",
  "lib/ops/elementwise/program",
  "lib/ops/elementwise/*",
  "lib/ops/*",
  "lib/ops/matmul",
  "lib/ops",
  "lib/hub/variants",
  "lib/hub",
  "lib/loaders/elf",
  "lib/loaders/module",
  "lib/loaders/torch/libtorch",
  "lib/loaders/torch/known",
  "lib/loaders/torch",
  "lib/loaders",
  "lib/distributed",
  "lib/llm/spec",
  "lib/llm/families",
  "lib/llm/schemes",
  "lib/llm/gguf",
  "lib/llm/checkpoint",
  "lib/llm/text/jinja",
  "lib/llm/text",
  "lib/llm/subword",
  "lib/llm/sampling",
  "lib/llm/executor",
  "lib/llm/parallel",
  "lib/llm/dflash",
  "lib/llm/scheduler",
  "lib/llm/engine",
  "lib/llm/runner",
  "lib/llm/grammar",
  "lib/llm/chat/formats",
  "lib/llm/chat",
  "lib/llm/compress",
  "lib/llm/embedder",
  "lib/llm",
  "lib/serve/common",
  "lib/serve/dialects",
  "lib/serve",
  "lib/builder/torch",
  "lib/builder",
  "lib/builder/export",
  "lib/cli/common",
  "lib/cli/commands",
  "lib/cli",
  "lib",
];

/** A `*` stands for sibling folders of one rank, which may not import from each other. */
function rankOf(folder: string): number {
  const rank = LAYERS.indexOf(folder);
  return rank >= 0 ? rank : LAYERS.indexOf(`${dirname(folder)}/*`);
}

/** The project's files that a source imports, type-only and dynamic imports included. */
function importsOf(file: string): string[] {
  const text = readFileSync(join(packageRoot, file), "utf8");
  if (file.endsWith(".ts")) {
    const specifiers = ts.preProcessFile(text).importedFiles.map(({ fileName }) => fileName);
    return specifiers.filter((name) => name.startsWith(".")).map((name) => join(dirname(file), name));
  }
  return Array.from(text.matchAll(/^#include "(.+)"/gm)).flatMap(([, name]) => {
    const candidates = [dirname(file), "binding", "cuda"].map((folder) => join(folder, name!));
    return candidates.find((path) => existsSync(join(packageRoot, path))) ?? [];
  });
}

function faultsOf(file: string): string[] {
  const folder = dirname(file);
  if (rankOf(folder) < 0) return [`${file} is in a folder that scripts/check-layers.ts does not list.`];
  const isAllowed = (other: string) =>
    other === folder || (rankOf(other) >= 0 && rankOf(other) < rankOf(folder));
  return importsOf(file)
    .filter((target) => !isAllowed(dirname(target)))
    .map((target) => `${file} imports ${target}, which is not in a lower layer.`);
}

await main(() => {
  const faults = sourceFiles("lib", "binding", "cuda").flatMap(faultsOf);
  if (faults.length > 0) throw new Error(faults.join("\n"));
});
