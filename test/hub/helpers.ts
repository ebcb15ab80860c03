import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { downloadModel } from "../../lib/hub/model.js";
import { resolveKernel, type ResolveOptions } from "../../lib/hub/resolve.js";
import { CPU_HOST, CPU_VARIANT } from "../support/hub/fixtures.js";
import { useHub, variantFiles } from "../support/hub/index.js";

export const REPO = "kernels-community/demo";

/** A Hub on which version 1 of `REPO` has one CPU variant. */
export async function hubWithKernel(options: Parameters<typeof variantFiles>[1] = {}) {
  const hub = await useHub();
  return Object.assign(hub, { commit: hub.publish(REPO, variantFiles(CPU_VARIANT, options)) });
}

export async function useSignedInHub() {
  const hub = await useHub();
  vi.stubEnv("HF_TOKEN", hub.token);
  return hub;
}

export const load = (options: ResolveOptions = { version: 1 }, repo = REPO, host = CPU_HOST) =>
  resolveKernel(repo, host, options);

export const downloadModelFiles = (repo: string, { include }: { include: (path: string) => boolean }) =>
  downloadModel(repo, ({ paths }) => [paths.filter(include)].values());

export const binaryOf = ({ directory }: { directory: string }) => readFileSync(join(directory, "_demo.so"));

export const goOffline = () => vi.stubEnv("HF_HUB_OFFLINE", "1");

/** Expects a `KernelError` with this code, whose message matches. */
export function fails(promise: Promise<unknown>, code: string, message: RegExp = /./) {
  return expect(promise).rejects.toMatchObject({
    name: "KernelError",
    code,
    message: expect.stringMatching(message),
  });
}

/** Collects the process warnings of the running test. */
export function captureWarnings(): string[] {
  const warnings: string[] = [];
  const spy = vi.spyOn(process, "emitWarning").mockImplementation((text) => void warnings.push(String(text)));
  onTestFinished(() => spy.mockRestore());
  return warnings;
}

export function workIn(folder: string): void {
  const spy = vi.spyOn(process, "cwd").mockReturnValue(folder);
  onTestFinished(() => spy.mockRestore());
}
