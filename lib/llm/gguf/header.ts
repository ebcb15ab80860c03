/** Reads the header of one GGUF file, from disk or from the Hub, in bounded time and memory. */
import { open } from "node:fs/promises";
import { KernelError, LFS_POINTER, messageOf } from "../../base/errors.js";
import type { FileStart } from "../../hub/install-model.js";
import type { Shape } from "../../runtime/tensor/layout.js";
import { asIoError } from "../../runtime/tensor/safetensors.js";
import { invalidGguf, Metadata } from "./metadata.js";

const MIB = 2 ** 20;
/** A header does not state its length, so ever longer starts of the file are tried. The second holds any usual one. */
const HEADER_LENGTHS = [MIB, 16 * MIB, 64 * MIB];
/** The most that a header may hold besides its tokens and merges. Gemma 3 has 2 MB. */
const MAX_PARSED_BYTES = 4 * MIB;
const MAX_TOKENS = 2 ** 21;
const VOCABULARY_KEYS = ["tokenizer.ggml.tokens", "tokenizer.ggml.merges"];
/** The value types "array" and "string", as they follow the key of an array of strings. */
const STRING_ARRAY = "\x09\0\0\0\x08\0\0\0";

export interface TensorInfo {
  readonly name: string;
  /** Outermost dimension first, which is the reverse of the file's order. */
  readonly shape: Shape;
  /** ggml's name for it, such as F16 or Q4_K. */
  readonly type: string;
  /** In the file. */
  readonly position: number;
}

export interface Header {
  readonly metadata: Metadata;
  readonly tensors: readonly TensorInfo[];
  /** Of the whole file. */
  readonly size: number;
  /** The file's first bytes, which hold the header and may go on past it. */
  readonly start: Uint8Array;
}

/** Finds where an array of strings ends. Each string, like the array, starts with a 64-bit length. */
function walkStrings(bytes: Buffer, at: number, visit?: (start: number, end: number) => void): number {
  const lengthAt = (at: number) => bytes.readUInt32LE(at) + bytes.readUInt32LE(at + 4) * 2 ** 32;
  const count = lengthAt(at);
  if (count > MAX_TOKENS) throw new Error(`a vocabulary of ${count} entries`);
  at += 8;
  for (let index = 0; index < count; index++) {
    const start = at + 8;
    at = start + lengthAt(at);
    visit?.(start, at);
  }
  return at;
}

/**
 * Empties the vocabulary's two arrays, and gives a decoder for each. The library would take over a second for a large
 * vocabulary, and would drop the byte order mark that some SentencePiece tokens start with.
 */
function cutVocabulary(bytes: Buffer) {
  const decoders = new Map<string, () => string[]>();
  const kept: Buffer[] = [];
  let next = 0;
  const arrays = VOCABULARY_KEYS.map((key) => ({ key, found: bytes.indexOf(key + STRING_ARRAY) }));
  for (const { key, found } of arrays.filter(({ found }) => found >= 0).sort((a, b) => a.found - b.found)) {
    const at = found + key.length + STRING_ARRAY.length;
    kept.push(bytes.subarray(next, at), Buffer.alloc(8));
    next = walkStrings(bytes, at);
    let strings: string[] | undefined;
    decoders.set(key, () => {
      if (!strings) {
        const list: string[] = (strings = []);
        walkStrings(bytes, at, (start, end) => list.push(bytes.toString("utf8", start, end)));
      }
      return strings;
    });
  }
  kept.push(bytes.subarray(next));
  const length = kept.reduce((sum, part) => sum + part.length, 0);
  const rest = Buffer.concat(kept, Math.min(length, MAX_PARSED_BYTES));
  return { rest, decoders, cutBytes: bytes.length - length };
}

type Cut = ReturnType<typeof cutVocabulary>;

async function parse({ rest, decoders, cutBytes }: Cut, source: string) {
  const { gguf, GGMLQuantizationType } = await import("@huggingface/gguf");
  // The library reads through `fetch`, which is served from memory. It takes missing bytes for zeros, which would
  // pass for a long list of empty entries, so they are given as 0xff, which is no valid length.
  const fetch = (_: unknown, init?: RequestInit) => {
    const [first, last] = new Headers(init!.headers).get("range")!.match(/\d+/g)!.map(Number) as [
      number,
      number,
    ];
    const chunk = Buffer.alloc(last + 1 - first, 0xff);
    if (first > rest.length + chunk.length) throw new Error("an entry runs past its end");
    chunk.set(rest.subarray(first, last + 1));
    return Promise.resolve(new Response(chunk));
  };
  const parsed = await gguf("https://memory.invalid", { fetch });
  const [, end] = parsed.tensorInfoByteRange;
  if (end > rest.length) throw new Error("an entry runs past its end");

  const alignment = Number(Reflect.get(parsed.metadata, "general.alignment") ?? 32);
  const dataStart = Math.ceil((end + cutBytes) / alignment) * alignment;
  const tensors = parsed.tensorInfos.map(({ name, shape, dtype, offset }) => ({
    name,
    shape: shape.map(Number).reverse(),
    type: GGMLQuantizationType[dtype] ?? `number ${dtype}`,
    position: dataStart + Number(offset),
  }));
  const values = new Map<string, unknown>([...Object.entries(parsed.metadata), ...decoders]);
  return { metadata: new Metadata(source, values), tensors };
}

function checkSignature(bytes: Buffer, source: string): void {
  const start = bytes.toString("latin1", 0, 8);
  if (start === "version ") throw invalidGguf(source, LFS_POINTER);
  if (!start.startsWith("GGUF"))
    throw invalidGguf(
      source,
      'it does not start with "GGUF". For safetensors, name the folder that holds them',
    );
  if (start.length === 8 && ![2, 3].includes(bytes.readUInt32LE(4)))
    throw invalidGguf(source, "only little-endian files of version 2 or 3 can be read");
}

/** Asks for starts of the file at `path`, as a `DownloadPlan` does, until one holds the whole header. */
export async function* requestHeader(
  path: string,
  source: string,
): AsyncGenerator<{ path: string; length: number }, Header, FileStart> {
  let failure: unknown;
  for (const length of HEADER_LENGTHS) {
    const { bytes: start, size } = yield { path, length };
    const bytes = Buffer.from(start.buffer, start.byteOffset, start.length);
    checkSignature(bytes, source);
    let cut: Cut | undefined;
    try {
      cut = cutVocabulary(bytes);
      return { ...(await parse(cut, source)), size, start };
    } catch (error) {
      failure = error;
    }
    if (length >= size || cut?.rest.length === MAX_PARSED_BYTES) break;
  }
  const detail = failure instanceof RangeError ? "an entry runs past its end" : messageOf(failure);
  throw invalidGguf(source, `its header is cut off or damaged (${detail}). Download it again`, failure);
}

async function readStart(path: string, length: number): Promise<FileStart> {
  try {
    await using file = await open(path);
    const { size } = await file.stat();
    const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(Math.min(length, size)));
    return { bytes: buffer.subarray(0, bytesRead), size };
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ENOENT") throw asIoError(error, `read ${path}`);
    throw new KernelError("NOT_FOUND", `${path} does not exist.`);
  }
}

export async function readHeader(path: string): Promise<Header> {
  const requests = requestHeader(path, path);
  let step = await requests.next();
  while (!step.done) step = await requests.next(await readStart(path, step.value.length));
  return step.value;
}
