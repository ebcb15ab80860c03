/** Loads a GGUF model's tensors straight to a device, and reorders them there. Quantised rows move as bytes. */
import { open } from "node:fs/promises";
import { KernelError } from "../../base/errors.js";
import { QuantizedMatrix } from "../../ops/quantized/matrix.js";
import type { DeviceName } from "../../runtime/device/device.js";
import { countElements } from "../../runtime/tensor/layout.js";
import { asIoError } from "../../runtime/tensor/safetensors.js";
import { scope } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { loadFromFile } from "../../runtime/tensor/transfer.js";
import type { StoredWeight, Weight, WeightSource } from "../spec/weights.js";
import type { PlacedTensor, Reordering } from "./layout.js";
import { isQuantized, type StoredTensor } from "./stored.js";

/** A plain tensor, or a quantised one's bytes with a row for each of its rows. */
async function loadStored(
  paths: readonly string[],
  stored: StoredTensor,
  device: DeviceName,
): Promise<Tensor> {
  const { shape, format, shard, position, bytes } = stored;
  const tensor: Tensor = isQuantized(format)
    ? Tensor.empty([shape[0]!, bytes / shape[0]!], { dtype: "uint8", device })
    : Tensor.empty(shape, { dtype: format, device });
  try {
    await using file = await open(paths[shard]!);
    await loadFromFile(tensor, file.fd, position);
    return tensor;
  } catch (error) {
    tensor.dispose();
    throw asIoError(error, `read ${paths[shard]}`);
  }
}

/** The values of a small plain tensor. */
export async function readValues(paths: readonly string[], stored: StoredTensor): Promise<Float32Array> {
  using tensor = await loadStored(paths, stored, "cpu");
  return (await tensor.toArray()) as Float32Array;
}

const moves = (order: Reordering | undefined): order is Reordering => !!order && !order.grid.includes(1);

function reorderRows(tensor: Tensor, { start, groups, grid: [outer, inner] }: Reordering): void {
  scope(() => {
    const rows = tensor.slice(0, start);
    const transposed = rows.reshape([groups, outer, inner, -1]).transpose(1, 2);
    rows.reshape([groups, inner, outer, -1]).copyFrom(transposed);
  });
}

/** For each stored column, the column of the checkpoint's matrix that it is. */
function columnOrder(columns: number, { grid: [outer, inner] }: Reordering): Int32Array {
  const run = columns / (outer * inner);
  return Int32Array.from({ length: columns }, (_, column) => {
    const cell = Math.floor(column / run);
    return ((cell % inner) * outer + Math.floor(cell / inner)) * run + (column % run);
  });
}

export class GgufWeights implements WeightSource {
  readonly location: string;
  readonly tensors = new Map<string, StoredWeight>();

  constructor(
    private readonly paths: readonly string[],
    private readonly placed: ReadonlyMap<string, PlacedTensor>,
  ) {
    this.location = paths[0]!;
    for (const [name, { shape, format, bytes, restore }] of placed) {
      const asFloat32 = { shape, format: "float32", bytes: 4 * countElements(shape) };
      this.tensors.set(name, restore ? asFloat32 : { shape, format, bytes });
    }
  }

  async load(name: string, device: DeviceName): Promise<Weight> {
    const placed = this.placed.get(name);
    if (!placed) throw new KernelError("INVALID_FILE", `${this.location} has no tensor for "${name}".`);
    const { shape, format, rows, columns, restore } = placed;
    using tensor: Tensor = restore
      ? Tensor.from((await readValues(this.paths, placed)).map(restore), { device })
      : await loadStored(this.paths, placed, device);
    if (moves(rows)) reorderRows(tensor, rows);
    if (isQuantized(format)) {
      // A block of 256 columns spans two heads, so a quantised matrix keeps its columns where they are.
      const order = moves(columns) ? columnOrder(shape[1]!, columns) : undefined;
      return new QuantizedMatrix(tensor, { format, shape, columnOrder: order });
    }
    if (moves(columns)) reorderRows(tensor, { ...columns, groups: shape[0]! });
    return tensor.reshape(shape);
  }

  /** Each load opens and closes its own file. */
  close(): Promise<void> {
    return Promise.resolve();
  }
}
