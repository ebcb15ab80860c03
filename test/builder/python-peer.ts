import { execFile } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, renameSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { projectRoot } from "../support/process.js";

const PYTHON = process.env.PYTHON ?? "python3";
const PINS = ["kernels==0.19.3", "apache-tvm-ffi==0.1.16", "numpy"];
/** Taken before any test hides the user's proxy settings, which pip may need. */
const USER_ENVIRONMENT = { ...process.env };

/** A folder with the packages that this Python lacks. */
export async function installPythonPeer(program = PYTHON): Promise<string | undefined> {
  const python = (args: string[]) => promisify(execFile)(program, args, { env: USER_ENVIRONMENT });
  const probe =
    "import sys, importlib.util as u; print(sys.implementation.cache_tag, all(map(u.find_spec, sys.argv[1:])))";
  const [tag, present] = (await python(["-c", probe, "kernels", "tvm_ffi", "numpy"])).stdout
    .trim()
    .split(" ");
  if (present === "True") return undefined;
  const folder = join(projectRoot, "build", "python-peer", [tag, ...PINS].join("-"));
  if (!existsSync(folder)) {
    mkdirSync(join(folder, ".."), { recursive: true });
    const partial = mkdtempSync(`${folder}.partial-`);
    await python(["-m", "pip", "install", "--quiet", "--only-binary=:all:", "--target", partial, ...PINS]);
    renameSync(partial, folder);
  }
  return folder;
}

/** Runs a Python program, by default `python-peer.py`, and gives the JSON that it prints last. */
export async function runPythonPeer(
  packages: string | undefined,
  cwd: string,
  args: string[],
  env: object,
  { program = PYTHON, script = "python-peer.py" } = {},
) {
  const PYTHONPATH = [process.env.PYTHONPATH, packages].filter(Boolean).join(delimiter);
  const path = fileURLToPath(new URL(script, import.meta.url));
  const options = { cwd, env: { ...process.env, PYTHONPATH, ...env } };
  const { stdout } = await promisify(execFile)(program, [path, ...args], options);
  return JSON.parse(stdout.trimEnd().split("\n").at(-1)!);
}
