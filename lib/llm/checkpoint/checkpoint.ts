/** The safetensors files of a model, and which tensor is where. */
import { existsSync, read } from "node:fs";
import { open, type FileHandle } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import * as v from "valibot";
import { KernelError } from "../../base/errors.js";
import { isSafePath } from "../../hub/cache-layout.js";
import type { DTypeInfo } from "../../runtime/tensor/dtype.js";
import { formatShape, sameShape } from "../../runtime/tensor/layout.js";
import { readSafetensorsHeader, type SafetensorsEntry } from "../../runtime/tensor/safetensors.js";
import type { ModelConfig } from "./config.js";
import { FILES, readJson } from "./files.js";
import { EMBEDDING, LM_HEAD, PREDICTOR } from "./layout.js";
import type { Source } from "./mixers.js";
import { SOURCE_DTYPES } from "../../ops/megakernel.js";

/**
 * What may stand before a tensor's name. `transformers` adds or drops `model.` as each name needs, and multimodal
 * checkpoints keep the language model under `language_model.`.
 */
const PREFIXES = ["", "model.", "model.model.", "language_model.", "model.language_model."];
const SINGLE_FILE = "model.safetensors";
const COMPARED_BYTES = 1024 * 1024;
const CONCURRENT_COMPARISONS = 2;

const IndexSchema = v.object({
  weight_map: v.record(
    v.string(),
    v.pipe(v.string(), v.check(isSafePath, "Expected a path inside the folder")),
  ),
});

/**
 * The file that `transformers` starts from: the one that the config names, else the single file, else the shard
 * index. `exists` says whether the folder, or the repo on the Hub, has a file.
 */
export function checkpointEntry(
  { weightsFile }: Partial<ModelConfig>,
  exists: (name: string) => boolean,
): string {
  return weightsFile ?? [SINGLE_FILE, FILES.index].find(exists) ?? SINGLE_FILE;
}

/** The files that hold the weights, relative to the folder. Where two have the same tensor, the later one wins. */
export async function weightFiles(folder: string, entry: string): Promise<string[]> {
  const index = entry.endsWith(".json") && (await readJson(folder, entry, IndexSchema));
  return index ? [...new Set(Object.values(index.weight_map))].sort() : [entry];
}

export interface StoredTensor extends SafetensorsEntry {
  readonly dtype: DTypeInfo;
  readonly descriptor: number;
}

const readAt = promisify(read);

/** Whether two stored tensors of one shape have the same dtype and bytes. Stops at the first difference. */
async function isSameTensor(first: StoredTensor, second: StoredTensor): Promise<boolean> {
  let same = first.dtype === second.dtype;
  let next = 0;
  const compare = async () => {
    const buffers = [first, second].map(() => Buffer.alloc(COMPARED_BYTES));
    while (same && next < first.bytes) {
      const [start, length] = [next, Math.min(COMPARED_BYTES, first.bytes - next)];
      next += length;
      const reads = [first, second].map(({ descriptor, position }, index) =>
        readAt(descriptor, buffers[index]!, 0, length, position + start),
      );
      const isWhole = (await Promise.all(reads)).every(({ bytesRead }) => bytesRead === length);
      if (!isWhole || buffers[0]!.compare(buffers[1]!, 0, length, 0, length) !== 0) same = false;
    }
  };
  await Promise.all(Array.from({ length: CONCURRENT_COMPARISONS }, compare));
  return same;
}

export class Checkpoint {
  static async open(folder: string, files: readonly string[]): Promise<Checkpoint> {
    const checkpoint = new Checkpoint(folder);
    try {
      for (const name of files) await checkpoint.#add(join(folder, name));
    } catch (error) {
      await checkpoint.close();
      throw error;
    }
    return checkpoint;
  }

  readonly #files: FileHandle[] = [];
  readonly #tensors = new Map<string, SafetensorsEntry & { descriptor: number }>();

  private constructor(private readonly folder: string) {}

  async #add(path: string): Promise<void> {
    if (!existsSync(path)) {
      throw new KernelError(
        "NOT_FOUND",
        `${path} does not exist. The weights must be in the safetensors format.`,
      );
    }
    const file = await open(path);
    this.#files.push(file);
    const { entries } = await readSafetensorsHeader(file, path);
    for (const [name, entry] of entries) this.#tensors.set(name, { ...entry, descriptor: file.fd });
  }

  /**
   * Settles whether the LM head shares the embedding matrix, as `transformers` does. Where the config ties the two,
   * either one may stand for both, but a checkpoint that holds two different matrices keeps them apart.
   */
  async tieEmbeddings({ tied, vocabulary, hidden }: ModelConfig): Promise<boolean> {
    const head = this.#storedName(LM_HEAD);
    if (!tied || head === undefined) return tied;
    const stored = (name: string) => this.find({ name, shape: [vocabulary, hidden] });
    if (this.#storedName(EMBEDDING) !== undefined) return isSameTensor(stored(LM_HEAD), stored(EMBEDDING));
    this.#tensors.set(EMBEDDING, stored(LM_HEAD));
    return true;
  }

  has(source: Source): boolean {
    return !(this.#lookUp(source) instanceof KernelError);
  }

  /** The tensor for a source, which must be there with the right shape. */
  find(source: Source): StoredTensor {
    const found = this.#lookUp(source);
    if (found instanceof KernelError) throw found;
    return found;
  }

  /** Of several spellings of one name, `transformers` takes the first in sorted order. */
  #storedName(name: string): string | undefined {
    return PREFIXES.map((prefix) => prefix + name)
      .filter((full) => this.#tensors.has(full))
      .sort()[0];
  }

  /** How this checkpoint would spell a tensor that it lacks. */
  #expectedName(name: string): string {
    if (name === LM_HEAD || name.startsWith(PREDICTOR)) return name;
    return (PREFIXES.find((prefix) => this.#tensors.has(prefix + EMBEDDING)) ?? "model.") + name;
  }

  #lookUp({ name, shape }: Source): StoredTensor | KernelError {
    const fullName = this.#storedName(name) ?? this.#expectedName(name);
    const tensor = this.#tensors.get(fullName);
    const subject = `The checkpoint in ${this.folder}`;
    if (!tensor) {
      return new KernelError(
        "INVALID_FILE",
        `${subject} has no tensor "${fullName}", which its config calls for.`,
      );
    }
    const { dtype } = tensor;
    if (!dtype || !SOURCE_DTYPES.includes(dtype.name)) {
      return new KernelError(
        "UNSUPPORTED_MODEL",
        `${subject} has "${fullName}" as ${dtype?.name ?? tensor.dtypeName}, but node-kernels runs only ` +
          `${SOURCE_DTYPES.join(", ")} weights. Use a model that is not quantised.`,
      );
    }
    if (!sameShape(tensor.shape, shape)) {
      return new KernelError(
        "INVALID_FILE",
        `${subject} has "${fullName}" with shape ${formatShape(tensor.shape)}, but its config calls for ${formatShape(shape)}.`,
      );
    }
    return { ...tensor, dtype };
  }

  async close(): Promise<void> {
    await Promise.all(this.#files.map((file) => file.close()));
  }
}
