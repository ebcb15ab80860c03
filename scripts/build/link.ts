/**
 * Links the compiled TypeScript into `dist/`. Node spends about half a millisecond on each module that it loads, so what
 * an entry point loads at once goes into a few chunks. Every source keeps a file at its own path, which worker
 * threads start from and tests import: the module itself, or one that re-exports it from its chunk.
 */
import { cpSync, readdirSync, rmSync } from "node:fs";
import { isAbsolute, join, relative } from "node:path";
import { build, type ChunkingContext } from "rolldown";
import { packageRoot } from "../../lib/base/declaration.js";

/** What a program or a thread starts from. Nearly all of them import `CORE`. */
const CORE = "index.js";
const ROOTS = {
  ops: "ops/index.js",
  llm: "llm/index.js",
  cli: "cli/main.js",
  hub: "hub/worker.js",
  grammar: "llm/grammar/worker.js",
};

/** Modules share a chunk if the same roots import them, so no root loads what only another needs. */
function chunkNamer(compiled: string) {
  const closures = new Map<string, Set<string>>();
  return (id: string, context: ChunkingContext): string | null => {
    function isImportedBy(root: string): boolean {
      if (!closures.has(root)) {
        const found = new Set([join(compiled, root)]);
        for (const each of found) context.getModuleInfo(each)?.importedIds.forEach((next) => found.add(next));
        closures.set(root, found);
      }
      return closures.get(root)!.has(id);
    }
    // A root may start work as it loads, so it must not be in a chunk that others import.
    if (Object.values(ROOTS).includes(relative(compiled, id))) return null;
    if (isImportedBy(CORE)) return "core";
    const roots = Object.entries(ROOTS).filter(([, root]) => isImportedBy(root));
    return roots.map(([name]) => name).join("-") || null;
  };
}

/** `compiled` is the folder of the compiler's output. */
export async function link(compiled: string): Promise<void> {
  const dist = join(packageRoot, "dist");
  const modules = readdirSync(join(packageRoot, "lib"), { recursive: true, encoding: "utf8" })
    .filter((file) => file.endsWith(".ts"))
    .map((file) => file.slice(0, -".ts".length));
  rmSync(dist, { recursive: true, force: true });
  await build({
    cwd: compiled,
    input: Object.fromEntries(modules.map((name) => [name, join(compiled, `${name}.js`)])),
    platform: "node",
    external: (specifier) => !specifier.startsWith(".") && !isAbsolute(specifier),
    preserveEntrySignatures: "allow-extension",
    output: {
      dir: dist,
      // lib/base/declaration.ts finds the package from its own file, so that must stay one folder deep.
      chunkFileNames: "chunks/[name].js",
      minifyInternalExports: false,
      keepNames: true,
      codeSplitting: {
        includeDependenciesRecursively: false,
        groups: [{ debugName: "roots", name: chunkNamer(compiled) }],
      },
    },
  });
  for (const name of modules) cpSync(join(compiled, `${name}.d.ts`), join(dist, `${name}.d.ts`));
}
