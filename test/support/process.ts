import { execFile } from "node:child_process";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { buildFixture } from "./native.js";

export const projectRoot = fileURLToPath(new URL("../..", import.meta.url));

export interface Outcome {
  /** The exit code, or the name of the signal that ended it. */
  code: number | string;
  stdout: string;
  stderr: string;
}

type Environment = Record<string, string | undefined>;

/** `launcher` is a command that starts Node, such as another dynamic loader. */
export function runNode(
  args: string[],
  env: Environment = {},
  cwd = projectRoot,
  launcher: string[] = [],
): Promise<Outcome> {
  return new Promise((resolve) => {
    const options = {
      cwd,
      env: { ...process.env, ...env },
      timeout: 100_000,
      killSignal: "SIGKILL" as const,
    };
    const [program, ...rest] = [...launcher, process.execPath, ...args];
    execFile(program!, rest, options, (error, stdout, stderr) =>
      resolve({ code: error?.signal ?? error?.code ?? 0, stdout, stderr }),
    );
  });
}

/** Runs the body of an async function in a new process, with the built package as `nk`. */
export function runScript(body: string, env: Environment = {}, launcher?: string[]): Promise<Outcome> {
  const source = `
    const nk = await import("node-kernels");
    const failure = async (action) => {
      try { await action(); } catch ({ name, code, message }) { return { name, code, message }; }
    };
    const result = await (async () => { ${body} })();
    console.log(JSON.stringify(result ?? null));`;
  return runNode(["--input-type=module", "--eval", source], env, projectRoot, launcher);
}

/** As `runScript`, for a script that must succeed: gives what it returns. `await failure(fn)` there gives fn's error. */
export async function evaluate(body: string, env: Environment = {}, launcher?: string[]) {
  const { code, stdout, stderr } = await runScript(body, env, launcher);
  if (code !== 0) throw new Error(`The script ended with ${code}:\n${stderr}`);
  return JSON.parse(stdout.trimEnd().split("\n").at(-1)!);
}

/** The environment of a process that sees `test/fixtures/driver/stub-driver.cc`, which lists the settings, as its driver. */
export async function stubDriver(settings: Environment = {}): Promise<Environment> {
  const library = await buildFixture("test/fixtures/driver/stub-driver.cc", { name: "libcuda.so.1" });
  return { LD_LIBRARY_PATH: dirname(library), ...settings };
}
