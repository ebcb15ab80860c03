/** The safetensors files of a model, and which tensor is where. */
import { existsSync } from "node:fs";
import { open, type FileHandle } from "node:fs/promises";
import { join } from "node:path";
import * as v from "valibot";
import { KernelError } from "../errors.js";
import { isSafePath } from "../hub/cache-layout.js";
import { formatShape, sameShape } from "../tensor/layout.js";
import { readSafetensorsHeader, type SafetensorsEntry } from "../tensor/safetensors.js";
import { FILES, readJson } from "./files.js";
import { EMBEDDING, LM_HEAD, PREDICTOR } from "./layout.js";
import type { Source } from "./mixers.js";
import { SOURCE_DTYPES } from "./ops.js";

/** What the names of the language model's tensors start with, in checkpoints with and without other towers. */
const PREFIXES = ["model.", "model.language_model.", ""];

const IndexSchema = v.object({
  weight_map: v.record(
    v.string(),
    v.pipe(v.string(), v.check(isSafePath, "Expected a path inside the folder")),
  ),
});

/** The files that hold the weights, relative to the folder. */
export async function weightFiles(folder: string): Promise<string[]> {
  const index = await readJson(folder, FILES.index, IndexSchema);
  return index ? [...new Set(Object.values(index.weight_map))] : ["model.safetensors"];
}

export interface StoredTensor extends SafetensorsEntry {
  readonly descriptor: number;
}

export class Checkpoint {
  static async open(folder: string): Promise<Checkpoint> {
    const checkpoint = new Checkpoint(folder);
    try {
      for (const name of await weightFiles(folder)) await checkpoint.#add(join(folder, name));
    } catch (error) {
      await checkpoint.close();
      throw error;
    }
    return checkpoint;
  }

  readonly #files: FileHandle[] = [];
  readonly #tensors = new Map<string, StoredTensor>();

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

  has(source: Source): boolean {
    return !(this.#lookUp(source) instanceof KernelError);
  }

  /** The tensor for a source, which must be there with the right shape. */
  find(source: Source): StoredTensor {
    const found = this.#lookUp(source);
    if (found instanceof KernelError) throw found;
    return found;
  }

  #lookUp({ name, shape }: Source): StoredTensor | KernelError {
    const prefix = PREFIXES.find((candidate) => this.#tensors.has(candidate + EMBEDDING)) ?? PREFIXES[0]!;
    const fullName = name === LM_HEAD || name.startsWith(PREDICTOR) ? name : prefix + name;
    const tensor = this.#tensors.get(fullName);
    const subject = `The checkpoint in ${this.folder}`;
    if (!tensor) {
      return new KernelError(
        "INVALID_FILE",
        `${subject} has no tensor "${fullName}", which its config calls for.`,
      );
    }
    if (!SOURCE_DTYPES.includes(tensor.dtype.name)) {
      return new KernelError(
        "UNSUPPORTED_MODEL",
        `${subject} has "${fullName}" as ${tensor.dtype.name}, but node-kernels runs only ` +
          `${SOURCE_DTYPES.join(", ")} weights. Use a model that is not quantised.`,
      );
    }
    if (!sameShape(tensor.shape, shape)) {
      return new KernelError(
        "INVALID_FILE",
        `${subject} has "${fullName}" with shape ${formatShape(tensor.shape)}, but its config calls for ${formatShape(shape)}.`,
      );
    }
    return tensor;
  }

  async close(): Promise<void> {
    await Promise.all(this.#files.map((file) => file.close()));
  }
}
