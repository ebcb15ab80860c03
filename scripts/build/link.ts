/**
 * Links the compiled TypeScript into `dist/`. Node spends about half a millisecond on each module that it loads, so all
 * that an entry point loads at once goes into one chunk. Every source keeps a file at its own path, which worker
 * threads start from and tests import: the module itself, or one that re-exports it from its chunk.
 */
import { cpSync, readdirSync, rmSync } from "node:fs";
import { isAbsolute, join } from "node:path";
import { build } from "rolldown";
import { packageRoot } from "../../lib/base/declaration.js";

/** A chunk has what its entry point imports, less what an earlier chunk has. */
const CHUNKS = { core: "index.js", ops: "ops/index.js", llm: "llm/index.js" };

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
    preserveEntrySignatures: "strict",
    output: {
      dir: dist,
      // lib/base/declaration.ts finds the package from its own file, so that must stay one folder deep.
      chunkFileNames: "chunks/[name].js",
      minifyInternalExports: false,
      keepNames: true,
      codeSplitting: {
        groups: Object.entries(CHUNKS).map(([name, entry]) => ({
          name,
          test: (id) => id === join(compiled, entry),
        })),
      },
    },
  });
  for (const name of modules) cpSync(join(compiled, `${name}.d.ts`), join(dist, `${name}.d.ts`));
}
