// However a program is started, it gets the pins of its own project.
import { cpSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { formatLockfile } from "../../lib/hub/lockfile.js";
import { projectRoot, runNode } from "../support/process.js";

const root = mkdtempSync(join(tmpdir(), "pins é-"));
afterAll(() => rmSync(root, { recursive: true }));
const at = (path: string) => join(root, path);

const lock = (name: string) => formatLockfile([{ repo: `lock/${name}`, version: 1, commit: "a".repeat(40) }]);
const printPins = (packageFolder: string) => `
  const { projectPins } = require(${JSON.stringify(join(packageFolder, "dist/hub/project-pins.js"))});
  console.log(projectPins()[0]?.repo ?? "none");`;
const PROGRAM = printPins(projectRoot);
const ES_PROGRAM = `import { createRequire } from "node:module"; const require = createRequire(import.meta.url); ${PROGRAM}`;

const FILES = {
  "app/kernels.lock": lock("app"),
  "app/package.json": '{ "main": "src/main.js" }',
  "app/src/main.js": PROGRAM,
  "app/src/module.mjs": ES_PROGRAM,
  "app/src/threads.js": 'new (require("node:worker_threads").Worker)(__dirname + "/main.js");',
  "app/src/uses-library.mjs": 'await (await import("../node_modules/library/index.js")).default();',
  "app/node_modules/library/index.js": `module.exports = async () => { await new Promise(setImmediate); ${PROGRAM} };`,
  "app/node_modules/library/kernels.lock": lock("library"),
  "app/node_modules/runner/bin.js": PROGRAM,
  "app/node_modules/framework/bin.js": printPins(at("app/node_modules/node-kernels")),
  "my_node_modules_app/kernels.lock": lock("app"),
  "my_node_modules_app/main.js": PROGRAM,
  "global/node_modules/app/kernels.lock": lock("app"),
  "global/node_modules/app/bin.js": PROGRAM,
  "global/node_modules/manager/fork.js": "import(process.env.SCRIPT);",
  "other/kernels.lock": lock("other"),
  "other/data.js": "",
  "plain/main.js": PROGRAM,
};
for (const [path, text] of Object.entries(FILES)) {
  mkdirSync(dirname(at(path)), { recursive: true });
  writeFileSync(at(path), text);
}
for (const path of ["dist", "package.json", "toolchain.json"])
  cpSync(join(projectRoot, path), at(`app/node_modules/node-kernels/${path}`), { recursive: true });
symlinkSync(at("app/src/main.js"), at("other/link"));
symlinkSync(at("app/src"), at("other/current"));
symlinkSync(at("global/node_modules/app/bin.js"), at("other/global-link"));
symlinkSync(at("plain/main.js"), at("app/linked-in.js"));

const MANAGER = at("global/node_modules/manager/fork.js");

test.concurrent.each<[string, string[], { cwd?: string; script?: string }?]>([
  ["by its folder", [at("app")]],
  ["with no extension", [at("app/src/main")]],
  ["through a link", ["link"]],
  ["through a linked folder", ["current/main"]],
  ["from a link inside the project", [at("app/linked-in.js")]],
  ["from a folder with node_modules in its name", [at("my_node_modules_app/main.js")]],
  ["as a globally installed command", ["global-link"]],
  ["by a process manager", [MANAGER], { script: "app/src/module.mjs" }],
  ["by a process manager, and calling through a library", [MANAGER], { script: "app/src/uses-library.mjs" }],
  ["in a worker", [at("app/src/threads.js")]],
  ["by --eval", ["-e", `require(${JSON.stringify(at("app"))})`, at("other/data.js")]],
  ["as --eval in its folder", ["-e", PROGRAM, at("other/data.js")], { cwd: "app/src" }],
  ["with --frozen-intrinsics", ["--frozen-intrinsics", "-e", PROGRAM], { cwd: "app" }],
  ["by an installed tool in its folder", [at("app/node_modules/runner/bin.js")], { cwd: "app" }],
  ["by its own framework from elsewhere", [at("app/node_modules/framework/bin.js")], { cwd: "plain" }],
  ["by node --test", ["--test", "--test-reporter=tap", at("app/src/main.js")]],
])("a program that is started %s has its own pins", async (_, args, options) => {
  const { cwd = "other", script = "" } = (typeof options === "object" && options) || {};
  const { stdout, stderr } = await runNode(args, { SCRIPT: at(script) }, at(cwd));
  expect(stdout.match(/lock\/\w+|none/)?.[0], stderr).toBe("lock/app");
});

test("a program with no lockfile takes the working directory's, or has no pins", async () => {
  const from = async (cwd: string) => (await runNode([at("plain/main.js")], {}, at(cwd))).stdout.trim();
  expect([await from("other"), await from("plain")]).toEqual(["lock/other", "none"]);
});
