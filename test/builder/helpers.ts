import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { projectRoot, runNode } from "../support/process.js";

export const CPU_VARIANT = `tvm-ffi01-cpu-${process.arch === "x64" ? "x86_64" : "aarch64"}-linux`;
export const cudaVariant = (tag = "cu130") => CPU_VARIANT.replace("cpu", tag);

export const cli = (cwd: string, args: string[], env = {}) =>
  runNode([join(projectRoot, "dist/cli/main.js"), ...args], env, cwd);

/** The result of a command that must succeed. */
export async function succeed(cwd: string, args: string[], env = {}) {
  const { code, stdout, stderr } = await cli(cwd, [...args, "--json"], env);
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

/** The error of a command that must fail. */
export async function fail(cwd: string, args: string[], env = {}) {
  const { code, stdout, stderr } = await cli(cwd, [...args, "--json"], env);
  expect([1, 2], stderr).toContain(code);
  expect(stdout, stderr).not.toBe("");
  return JSON.parse(stdout).error;
}

/** Every file below a folder, with its bytes. */
export function snapshot(folder: string) {
  const paths = readdirSync(folder, { recursive: true, encoding: "utf8" }).sort();
  const files = paths.filter((path) => statSync(join(folder, path)).isFile());
  return Object.fromEntries(files.map((path) => [path, readFileSync(join(folder, path), "latin1")]));
}

export function edit(path: string, from: string | RegExp, to: string) {
  const text = readFileSync(path, "utf8");
  expect(text).toMatch(from);
  writeFileSync(path, text.replace(from, to));
}

export const readJson = (...path: string[]) => JSON.parse(readFileSync(join(...path), "utf8"));
