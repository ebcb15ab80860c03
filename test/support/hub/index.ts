import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { onTestFinished, vi } from "vitest";
import { LoopbackHub } from "./server.js";
import type { Files } from "./store.js";

export * as faults from "./faults.js";
export { variantFiles } from "./fixtures.js";
export { LoopbackHub };

/** An empty folder that lasts for the running test. Its name has a space and an accent in it. */
export async function scratchFolder(files: Files = {}): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), "hub é-"));
  onTestFinished(() => rm(folder, { recursive: true, force: true }));
  for (const [path, content] of Object.entries(files)) {
    await mkdir(dirname(join(folder, path)), { recursive: true });
    await writeFile(join(folder, path), content);
  }
  return folder;
}

/**
 * Starts a Hub for the running test, and points this process and its children at it and at an empty cache.
 * Every Hub and proxy setting of the user's is hidden. To write, stub `HF_TOKEN` with `hub.token`.
 */
export async function useHub(): Promise<LoopbackHub & { cache: string }> {
  const [hub, home] = await Promise.all([LoopbackHub.start(), scratchFolder()]);
  const settings = /^(HF_|HUGGING_?FACE_|KERNELS_CACHE$|LOCAL_KERNELS$|TRANSFORMERS_OFFLINE$)|_proxy$/i;
  for (const name of Object.keys(process.env)) if (settings.test(name)) vi.stubEnv(name, undefined);
  vi.stubEnv("HF_ENDPOINT", hub.url);
  vi.stubEnv("HF_HOME", home);
  onTestFinished(async () => {
    vi.unstubAllEnvs();
    await hub.close();
  });
  return Object.assign(hub, { cache: join(home, "hub") });
}
