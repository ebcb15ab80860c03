import { createHash, randomUUID } from "node:crypto";
import { mkdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { promisify } from "node:util";
import { gunzip, gzip } from "node:zlib";
import { toolchainDirectory } from "../toolchain/packages.js";
import type { CompilerFacts } from "./module.js";

export interface Compiled extends CompilerFacts {
  readonly image: Buffer;
}

/** The text of a program, and where its includes are looked for. */
export interface Sources {
  readonly source: string;
  readonly headers: Readonly<Record<string, string>>;
  readonly includeDirs: readonly string[];
}

/** Part of every key, so entries of another format are never read. */
const FORMAT = 1;

const sha256 = (text: string) => createHash("sha256").update(text).digest("hex");

/** An include's target, or nothing in its place when a macro computes it. */
const INCLUDE =
  /(?:#(?:[ \t]|\/\*.*?\*\/)*include(?:_next)?\b|__has_include\s*\()[ \t]*(?:["<]([^">\n]+)[">])?/g;

/**
 * The hash of every file of the user's that the program could include, whichever way its conditions fall.
 * NVRTC does not tell which ones it read. Undefined when they cannot be known.
 */
async function includedFiles({ source, headers, includeDirs }: Sources): Promise<string[] | undefined> {
  const seen = new Set<string>();
  const hashes: string[] = [];
  const texts = [{ text: source, folder: "." }];
  for (const [name, text] of Object.entries(headers)) texts.push({ text, folder: dirname(name) });
  for (const { text, folder } of texts) {
    for (const [, name] of text.replace(/\\\r?\n/g, "").matchAll(INCLUDE)) {
      if (name === undefined) return undefined;
      for (const path of [folder, ...includeDirs].map((base) => resolve(base, name))) {
        if (seen.has(path)) continue;
        seen.add(path);
        const included = await readFile(path, "utf8").catch(() => undefined);
        if (included === undefined) continue;
        hashes.push(`${path} ${sha256(included)}`);
        texts.push({ text: included, folder: dirname(path) });
      }
    }
  }
  return hashes;
}

async function entryPath(sources: Sources, settings: unknown): Promise<string | undefined> {
  const files = await includedFiles(sources);
  const directory = process.env.NODE_KERNELS_COMPILE_CACHE || join(toolchainDirectory(), "compiled");
  return files && resolve(directory, `${sha256(JSON.stringify([FORMAT, sources, settings, files]))}.json.gz`);
}

// Entries are gzipped for its checksum as much as for their size: a damaged one is a miss.
async function readEntry(path: string): Promise<Compiled | undefined> {
  try {
    const entry = JSON.parse(String(await promisify(gunzip)(await readFile(path)))) as CompilerFacts & {
      image: string;
    };
    return { ...entry, image: Buffer.from(entry.image, "base64") };
  } catch {
    return undefined;
  }
}

async function writeEntry(path: string, compiled: Compiled): Promise<void> {
  const partial = `${path}.${randomUUID()}`;
  const text = JSON.stringify({ format: FORMAT, ...compiled, image: compiled.image.toString("base64") });
  try {
    await mkdir(dirname(path), { recursive: true });
    await writeFile(partial, await promisify(gzip)(text));
    await rename(partial, path);
  } catch {
    // A read-only or full disk costs only the next compilation.
    await rm(partial, { force: true }).catch(() => undefined);
  }
}

/** The stored result for these sources and settings, or else that of `compile`, which is then stored. */
export async function withCache(
  sources: Sources,
  settings: unknown,
  compile: () => Promise<Compiled>,
): Promise<Compiled> {
  const path = await entryPath(sources, settings);
  const stored = path && (await readEntry(path));
  if (stored) return stored;
  const compiled = await compile();
  // A header that was saved meanwhile changes the key, and the result may belong to either.
  if (path && path === (await entryPath(sources, settings))) await writeEntry(path, compiled);
  return compiled;
}
