/** The safetensors files of a model, and which tensor is where. */
import { existsSync, read } from "node:fs";
import { open, type FileHandle } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { KernelError } from "../../base/errors.js";
import type { DeviceName } from "../../runtime/device/device.js";
import type { DTypeInfo } from "../../runtime/tensor/dtype.js";
import { sameShape } from "../../runtime/tensor/layout.js";
import { readSafetensorsHeader, type SafetensorsEntry } from "../../runtime/tensor/safetensors.js";
import { keep } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { loadFromFile } from "../../runtime/tensor/transfer.js";
import { readCut, shapeAfter, type Cut } from "../spec/cut.js";
import { EMBEDDING, LM_HEAD, type Parameter } from "../spec/spec.js";
import type { StoredWeight, WeightSource } from "../spec/weights.js";

/**
 * What may stand before a tensor's name. `transformers` adds or drops `model.` as each name needs, and multimodal
 * checkpoints keep the language model under `language_model.`.
 */
const PREFIX = /^(model\.|language_model\.){0,2}/;
/** A layer's experts, saved as one tensor. In `gate_up_proj`, each expert's gate rows come before its up rows. */
const STACKED_EXPERTS = /^(.+\.experts)\.(gate_up|down)_proj$/;
/** A stack of more is left whole, and so refused. */
const MAX_STACKED = 1024;
const COMPARED_BYTES = 1024 * 1024;
const CONCURRENT_COMPARISONS = 2;

export interface StoredTensor extends SafetensorsEntry, StoredWeight {
  readonly descriptor: number;
}

/** Some consecutive rows of a tensor, which lie together in the file. */
function rowsOf(tensor: StoredTensor, start: number, end: number): StoredTensor {
  const rowBytes = tensor.bytes / tensor.shape[0]!;
  const shape = tensor.shape.with(0, end - start);
  return { ...tensor, shape, position: tensor.position + start * rowBytes, bytes: (end - start) * rowBytes };
}

/** A tensor under its name, or the matrices of a stack of experts under theirs. */
function unstack(name: string, tensor: StoredTensor): [string, StoredTensor][] {
  const [, module, kind] = STACKED_EXPERTS.exec(name) ?? [];
  const [experts, rows, columns] = tensor.shape as [number, number, number];
  if (!kind || tensor.shape.length !== 3 || experts > MAX_STACKED) return [[name, tensor]];
  const parts = kind.split("_");
  const flat = { ...tensor, shape: [experts * rows, columns] };
  const length = rows / parts.length;
  return Array.from({ length: experts * parts.length }, (_, index) => [
    `${module}.${Math.floor(index / parts.length)}.${parts[index % parts.length]}_proj.weight`,
    rowsOf(flat, index * length, (index + 1) * length),
  ]);
}

const readAt = promisify(read);

/** Whether two stored tensors have the same shape, dtype and bytes. Stops at the first difference. */
async function isSameTensor(first: StoredTensor, second: StoredTensor): Promise<boolean> {
  let same = first.format === second.format && sameShape(first.shape, second.shape);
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

export class Checkpoint implements WeightSource {
  /** `isTied` is whether the config ties the LM head to the embedding matrix. */
  static async open(folder: string, files: readonly string[], isTied: boolean): Promise<Checkpoint> {
    const checkpoint = new Checkpoint(folder);
    try {
      await checkpoint.#readHeaders(files);
      if (isTied) await checkpoint.#tieEmbeddings();
    } catch (error) {
      await checkpoint.close();
      throw error;
    }
    return checkpoint;
  }

  readonly tensors = new Map<string, StoredTensor>();
  readonly #files: FileHandle[] = [];

  private constructor(readonly location: string) {}

  async #readHeaders(files: readonly string[]): Promise<void> {
    const spelt = new Map<string, StoredTensor>();
    for (const path of files.map((name) => join(this.location, name))) {
      if (!existsSync(path)) {
        throw new KernelError(
          "NOT_FOUND",
          `${path} does not exist. The weights must be in the safetensors format.`,
        );
      }
      const file = await open(path);
      this.#files.push(file);
      for (const [name, entry] of (await readSafetensorsHeader(file, path)).entries)
        spelt.set(name, { ...entry, format: entry.dtype?.name ?? entry.dtypeName, descriptor: file.fd });
    }
    // Of several spellings of one name, `transformers` takes the first in sorted order.
    for (const full of [...spelt.keys()].sort().reverse()) {
      for (const [name, tensor] of unstack(full.replace(PREFIX, ""), spelt.get(full)!))
        this.tensors.set(name, tensor);
    }
  }

  /**
   * As in `transformers`, either matrix may stand for both, but two that differ are kept apart. Afterwards there is an
   * LM head among the tensors only in that last case.
   */
  async #tieEmbeddings(): Promise<void> {
    const [head, embedding] = [this.tensors.get(LM_HEAD), this.tensors.get(EMBEDDING)];
    if (!head || (embedding && !(await isSameTensor(head, embedding)))) return;
    this.tensors.set(EMBEDDING, embedding ?? head);
    this.tensors.delete(LM_HEAD);
  }

  /** Where a parameter lies in the files. It must have passed `checkWeights`. */
  find({ name, part }: Pick<Parameter, "name" | "part">): StoredTensor & { dtype: DTypeInfo } {
    const tensor = this.tensors.get(name)!;
    return { ...(part ? rowsOf(tensor, ...part) : tensor), dtype: tensor.dtype! };
  }

  async load(name: string, device: DeviceName, cut?: Cut): Promise<Tensor> {
    const stored = this.find({ name });
    const { shape, dtype, descriptor, position } = stored;
    if (cut) {
      const bytes = await readCut(descriptor, stored, cut);
      return Tensor.fromBytes(bytes, { dtype: dtype.name, shape: shapeAfter(shape, cut), device });
    }
    const tensor = keep(Tensor.empty(shape, { dtype: dtype.name, device }));
    try {
      await loadFromFile(tensor, descriptor, position);
    } catch (error) {
      tensor.dispose();
      throw error;
    }
    return tensor;
  }

  async close(): Promise<void> {
    await Promise.all(this.#files.map((file) => file.close()));
  }
}
