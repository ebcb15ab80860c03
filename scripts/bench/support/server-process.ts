/** Runs `node-kernels serve` in a process of its own, on a free loopback port. */
import { fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import OpenAI from "openai";
import { packageRoot } from "../../../lib/base/declaration.js";

/** `args` follow `serve`, and `execArgv` are Node's own. */
export const startServerProcess = (args: string[], execArgv: string[] = []) =>
  forkServer(join(packageRoot, "dist/cli/main.js"), ["serve", ...args, "--port", "0", "--json"], execArgv);

/** Runs any program that takes its key, and prints its URL, as that command does. */
export async function forkServer(program: string, args: string[], execArgv: string[]) {
  const apiKey = crypto.randomUUID();
  const child = fork(program, args, {
    execArgv,
    env: { ...process.env, NODE_KERNELS_API_KEY: apiKey },
    stdio: ["ignore", "pipe", "inherit", "ipc"],
  });
  const exited = once(child, "exit") as Promise<[code: number | null]>;
  const [output] = (await Promise.race([once(child.stdout!, "data"), exited.then(() => ["{}"])])) as [Buffer];
  const started = JSON.parse(String(output)) as { url?: string; model: string };
  const { url, model } = started;
  if (!url) throw new Error("The server did not start.");
  return {
    child,
    /** What the server printed. */
    started,
    model,
    url,
    apiKey,
    client: new OpenAI({ baseURL: url, apiKey, maxRetries: 0 }),
    /** Gives the exit code. */
    async stop() {
      child.kill("SIGTERM");
      return (await exited)[0];
    },
  };
}
