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
import { readCut, shapeAfter, type Cut } from "../spec/cut.js";
import type { StoredWeight, Weight, WeightSource } from "../spec/weights.js";
import type { PlacedTensor, Reordering } from "./layout.js";
import { isQuantized, type StoredTensor } from "./stored.js";

const blockColumnsOf = ({ format }: StoredTensor) =>
  isQuantized(format) ? QuantizedMatrix.blockColumns(format) : undefined;

/** A plain tensor, or a quantised one's bytes with a row for each of its rows. */
async function loadStored(
  paths: readonly string[],
  stored: StoredTensor,
  device: DeviceName,
  cut?: Cut,
): Promise<Tensor> {
  const { format, shard, position, bytes } = stored;
  const kept = shapeAfter(stored.shape, cut);
  const dtype = isQuantized(format) ? "uint8" : format;
  const shapeFor = (length: number) => (isQuantized(format) ? [kept[0]!, length / kept[0]!] : kept);
  let tensor: Tensor | undefined;
  try {
    await using file = await open(paths[shard]!);
    if (cut) {
      const read = await readCut(
        file.fd,
        { ...stored, step: cut.dim === 1 ? blockColumnsOf(stored) : 1 },
        cut,
      );
      return Tensor.fromBytes(read, { dtype, shape: shapeFor(read.length), device });
    }
    tensor = Tensor.empty(shapeFor(bytes), { dtype, device });
    await loadFromFile(tensor, file.fd, position);
    return tensor;
  } catch (error) {
    tensor?.dispose();
    throw asIoError(error, `read ${paths[shard]}`);
  }
}

/** The values of a small plain tensor. */
export async function readValues(
  paths: readonly string[],
  stored: StoredTensor,
  cut?: Cut,
): Promise<Float32Array> {
  using tensor = await loadStored(paths, stored, "cpu", cut);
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

/** For each stored row or column, the one of the checkpoint's tensor that it is. */
function checkpointOrder(length: number, { start, groups, grid: [outer, inner] }: Reordering): Int32Array {
  const group = (length - start) / groups;
  const run = group / (outer * inner);
  return Int32Array.from({ length }, (_, index) => {
    if (index < start) return index;
    const within = (index - start) % group;
    const cell = Math.floor(within / run);
    return index - within + ((cell % inner) * outer + Math.floor(cell / inner)) * run + (within % run);
  });
}

/** The cut as the file has it, and the reorderings that remain to be done after it. */
function inFileOrder({ shape, rows, columns }: PlacedTensor, cut: Cut | undefined) {
  const order = cut && [rows, columns][cut.dim];
  if (!cut || !moves(order)) return { cut, rows, columns };
  const [outer, inner] = order.grid;
  const stored = checkpointOrder(shape[cut.dim]!, { ...order, grid: [inner, outer] });
  const indices = cut.indices.map((index) => stored[index]!);
  if (cut.dim === 0) return { cut: { ...cut, indices }, columns };
  // Columns are cut at whole key heads, so those that are kept form a narrower grid.
  const grid = [outer, (inner * indices.length) / shape[1]!] as const;
  return { cut: { ...cut, indices: indices.sort((a, b) => a - b) }, rows, columns: { ...order, grid } };
}

export class GgufWeights implements WeightSource {
  readonly location: string;
  readonly tensors = new Map<string, StoredWeight>();

  constructor(
    private readonly paths: readonly string[],
    private readonly placed: ReadonlyMap<string, PlacedTensor>,
  ) {
    this.location = paths[0]!;
    for (const [name, tensor] of placed) {
      const { shape, format, bytes, restore } = tensor;
      const asFloat32 = { shape, format: "float32", bytes: 4 * countElements(shape) };
      this.tensors.set(
        name,
        restore ? asFloat32 : { shape, format, bytes, blockColumns: blockColumnsOf(tensor) },
      );
    }
  }

  async load(name: string, device: DeviceName, wanted?: Cut): Promise<Weight> {
    const placed = this.placed.get(name);
    if (!placed) throw new KernelError("INVALID_FILE", `${this.location} has no tensor for "${name}".`);
    const { format, restore } = placed;
    const { cut, rows, columns } = inFileOrder(placed, wanted);
    const shape = shapeAfter(placed.shape, cut);
    using tensor: Tensor = restore
      ? Tensor.from((await readValues(this.paths, placed, cut)).map(restore), { device })
      : await loadStored(this.paths, placed, device, cut);
    if (moves(rows)) reorderRows(tensor, rows);
    if (isQuantized(format)) {
      // A block of 256 columns spans two heads, so a quantised matrix keeps its columns where they are.
      const order = moves(columns) ? checkpointOrder(shape[1]!, columns) : undefined;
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
