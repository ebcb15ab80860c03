import { createHash } from "node:crypto";
import { readFile, writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { promisify } from "node:util";
import { gunzip, gzip } from "node:zlib";
import { replaceFile } from "../../base/files.js";
import { toolchainDirectory } from "../../toolchain/packages.js";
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

/** Matches `#include` and `__has_include`. The group is the file's name, and is unset when a macro supplies it. */
const INCLUDE =
  /(?:#(?:[ \t]|\/\*.*?\*\/)*include(?:_next)?\b|__has_include\s*\()[ \t]*(?:["<]([^">\n]+)[">])?/g;

/**
 * The hashes of the user's headers that the program could include, ignoring `#if`. NVRTC does not report which
 * files it read. Undefined when a macro names a header, because the set is then unknown.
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

/** Undefined for a user with no home folder who has named no other, and so compiles without a cache. */
function cacheDirectory(): string | undefined {
  try {
    return process.env.NODE_KERNELS_COMPILE_CACHE || join(toolchainDirectory(), "compiled");
  } catch {
    return undefined;
  }
}

async function entryPath(sources: Sources, settings: unknown): Promise<string | undefined> {
  const files = await includedFiles(sources);
  const directory = cacheDirectory();
  return (
    files &&
    directory &&
    resolve(directory, `${sha256(JSON.stringify([FORMAT, sources, settings, files]))}.json.gz`)
  );
}

// gzip also gives each entry a checksum, so a damaged entry counts as a cache miss.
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
  const text = JSON.stringify({ format: FORMAT, ...compiled, image: compiled.image.toString("base64") });
  const bytes = await promisify(gzip)(text);
  // On a read-only or full disk, the program is simply compiled again next time.
  await replaceFile(path, (temporary) => writeFile(temporary, bytes)).catch(() => undefined);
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
  // If a header was edited during the compilation, the result may match either version, so it is not stored.
  if (path && path === (await entryPath(sources, settings))) await writeEntry(path, compiled);
  return compiled;
}
