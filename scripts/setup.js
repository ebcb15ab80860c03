// Installs the npm packages when they are missing or older than the lockfile.
// Plain JavaScript, because on a fresh clone nothing can run TypeScript yet.
import { spawnSync } from "node:child_process";
import { statSync, writeFileSync } from "node:fs";

const root = new URL("..", import.meta.url);
const stamp = new URL("node_modules/.installed", root);
const modified = (url) => statSync(url, { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (modified(stamp) <= modified(new URL("package-lock.json", root))) {
  const flags = ["--include=dev", "--ignore-scripts", "--no-save", "--no-audit", "--no-fund"];
  const { status } = spawnSync("npm", ["install", ...flags], { cwd: root, stdio: "inherit" });
  if (status !== 0) process.exit(status ?? 1);
  writeFileSync(stamp, "");
}
