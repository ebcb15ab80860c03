import { cpSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { packageRoot } from "../../lib/toolchain/declaration.js";
import { capture } from "../shell.js";

/** A project outside the checkout that depends on the package. */
export interface Consumer {
  readonly folder: string;
  /** The installed package. */
  readonly installed: string;
  /** Runs one of the programs of `test/fixtures/consumer` with nothing but Node on PATH. */
  run(args: string[], env?: NodeJS.ProcessEnv): string;
}

/** Installs `source`, a tarball or git URL, into a new project. */
export function installConsumer(
  folder: string,
  source: string,
  flags: string[],
  node = process.execPath,
): Consumer {
  cpSync(join(packageRoot, "test/fixtures/consumer"), folder, { recursive: true });
  writeFileSync(join(folder, "package.json"), "{}");
  // `npm run` hands the checkout's settings down in these variables, and a user has none of them.
  const env = { ...process.env, npm_config_ignore_scripts: undefined, npm_config_local_prefix: undefined };
  capture("npm", ["install", "--no-audit", "--no-fund", ...flags, source], { cwd: folder, env });

  const bin = join(folder, "bin");
  mkdirSync(bin);
  symlinkSync(process.execPath, join(bin, "node"));
  return {
    folder,
    installed: join(folder, "node_modules", "node-kernels"),
    run: (args, more) =>
      capture(node, args, { cwd: folder, env: { ...process.env, PATH: bin, ...more } }).trim(),
  };
}

/** Runs the main job from both module systems, runs the command, and compiles against the types. */
export function checkUsable(consumer: Consumer): void {
  for (const program of ["add-one.mjs", "add-one.cjs"]) console.log(`${program}: ${consumer.run([program])}`);
  console.log(`node-kernels --version: ${consumer.run(["node_modules/.bin/node-kernels", "--version"])}`);

  const tsc = join(packageRoot, "node_modules/typescript/bin/tsc");
  const nodeTypes = ["--typeRoots", join(packageRoot, "node_modules/@types"), "--types", "node"];
  const settings = ["--noEmit", "--strict", "--module", "nodenext", "--lib", "es2023", ...nodeTypes];
  capture(process.execPath, [tsc, ...settings, "types.mts", "types.cts"], { cwd: consumer.folder });
  console.log("The types compile from ESM and CommonJS.");
}
