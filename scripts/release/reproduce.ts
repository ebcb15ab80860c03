// Runs `npm run prebuild`, with the given arguments, here and in a copy elsewhere, and compares the bytes.
import { cpSync } from "node:fs";
import { join } from "node:path";
import { packageRoot } from "../../lib/base/declaration.js";
import { capture, inScratchFolder, main, run, sourceFiles } from "../shell.js";
import { hashFiles } from "./manifest.js";

await main(() =>
  inScratchFolder((copy) => {
    for (const file of sourceFiles()) cpSync(join(packageRoot, file), join(copy, file));
    const epoch = process.env.SOURCE_DATE_EPOCH ?? capture("git", ["log", "-1", "--format=%ct"]).trim();
    const args = ["run", "prebuild", "--", ...process.argv.slice(2)];
    const env = { ...process.env, SOURCE_DATE_EPOCH: epoch };
    run("npm", args, { env });
    run("npm", args, { cwd: copy, env: { ...env, CCACHE_DISABLE: "1" } });

    const here = hashFiles(join(packageRoot, "prebuilds"));
    const there = Object.entries(hashFiles(join(copy, "prebuilds")));
    const differing = there.filter(([path, hash]) => here[path] !== hash).map(([path]) => path);
    if (differing.length > 0) throw new Error(`The two builds differ in:\n  ${differing.join("\n  ")}`);
    console.log(`The two builds gave the same ${there.length} files.`);
  }),
);
