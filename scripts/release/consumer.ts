import { cpSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { packageRoot } from "../../lib/base/declaration.js";
import { capture, sourceFiles } from "../shell.js";

/** A project outside the checkout that depends on the package. */
export interface Consumer {
  readonly folder: string;
  /** The installed package. */
  readonly installed: string;
}

/** Installs `source`, a tarball or git URL, into a new project. */
export function installConsumer(folder: string, source: string, flags: string[]): Consumer {
  cpSync(join(packageRoot, "test/fixtures/consumer"), folder, { recursive: true });
  writeFileSync(join(folder, "package.json"), "{}");
  // `npm run` passes the checkout's npm settings on in these variables. A user's install would not have them.
  const env = { ...process.env, npm_config_ignore_scripts: undefined, npm_config_local_prefix: undefined };
  capture("npm", ["install", "--no-audit", "--no-fund", ...flags, source], { cwd: folder, env });
  return { folder, installed: join(folder, "node_modules", "node-kernels") };
}

/** Settings of TypeScript projects, each with the programs that must compile under it. */
const TYPE_CHECKS = [
  "--module node16 types.mts types.cts",
  // Checking the declaration files themselves takes most of the time, and once is enough.
  "--skipLibCheck --module nodenext types.mts types.cts dtypes.mts",
  // Before TypeScript 6, `module: commonjs` implies this resolution, which ignores `exports`.
  "--skipLibCheck --module commonjs --moduleResolution node10 --ignoreDeprecations 6.0 types.cts",
];

export function checkTypes(consumer: Consumer): void {
  const tsc = join(packageRoot, "node_modules/typescript/bin/tsc");
  const nodeTypes = ["--typeRoots", join(packageRoot, "node_modules/@types"), "--types", "node"];
  const settings = ["--noEmit", "--strict", "--skipDefaultLibCheck", "--lib", "es2023", ...nodeTypes];
  for (const check of TYPE_CHECKS) {
    capture(process.execPath, [tsc, ...settings, ...check.split(" ")], { cwd: consumer.folder });
    console.log(`The types compile with ${check}`);
  }
}

/** What is wrong with an installed tarball's files, apart from its binaries. */
export function contentFaults({ installed }: Consumer): string[] {
  const { scripts = {} } = JSON.parse(readFileSync(join(installed, "package.json"), "utf8")) as {
    scripts?: object;
  };
  const pages = ["README.md", "CHANGELOG.md", "LICENSE", ...sourceFiles("docs")];
  return [
    ...Object.keys(scripts).map((name) => `package.json has the script "${name}"`),
    ...pages.filter((page) => !existsSync(join(installed, page))).map((page) => `${page} is missing`),
  ];
}
