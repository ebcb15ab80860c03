/**
 * Loads a checkpoint onto the GPU, a slab of rows at a time. Only small tensors, such as norms, pass through
 * JavaScript.
 */
import { Tensor } from "../../runtime/tensor/tensor.js";
import { loadFromFile } from "../../runtime/tensor/transfer.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import type { Layout, Matrix } from "./layout.js";
import { carve, type DeviceMemory } from "./memory.js";
import type { ConstantSource, IndexMap, MatrixSource } from "./mixers.js";
import type { Parameter } from "../spec/spec.js";
import type { Ops } from "../../ops/megakernel.js";
import { inLanes, LANES } from "../../base/lanes.js";
import type { OnLoad } from "../spec/weights.js";

export function sourcesOf({ weights, constants }: Layout): Parameter[] {
  return [...weights.regions, ...constants.regions].flatMap<Parameter>(({ sources }) => sources);
}

export async function loadWeights(
  ops: Ops,
  checkpoint: Checkpoint,
  memory: DeviceMemory,
  onRead: OnLoad,
): Promise<void> {
  const { layout, device } = memory.plan;
  const total = sourcesOf(layout).reduce((sum, source) => sum + checkpoint.find(source).bytes, 0);
  let loaded = 0;
  const read = async (target: Tensor, descriptor: number, position: number) => {
    await loadFromFile(target, descriptor, position);
    onRead((loaded += target.layout.bytes), total);
  };

  const maps = new Map<IndexMap, Tensor>();
  const upload = (map: IndexMap | undefined, length: number) => {
    if (map && !maps.has(map))
      maps.set(
        map,
        Tensor.from(
          Int32Array.from({ length }, (_, i) => map(i)),
          { device },
        ),
      );
    return map && maps.get(map);
  };
  // Each lane reads into its own part of the workspace.
  const laneBytes = Math.floor(memory.workspace.numel / LANES / 256) * 256;
  const matrixTasks = (matrix: Matrix, source: MatrixSource) => {
    const { dtype, shape, descriptor, position } = checkpoint.find(source);
    const [rows, columns] = shape as [number, number];
    const slabRows = Math.floor(laneBytes / (columns * dtype.bytes));
    return Array.from({ length: Math.ceil(rows / slabRows) }, (_, index) => async (lane: number) => {
      const first = index * slabRows;
      using slab = carve(memory.workspace, lane * laneBytes, dtype.name, [
        Math.min(slabRows, rows - first),
        columns,
      ]);
      await read(slab, descriptor, position + first * columns * dtype.bytes);
      using target = memory.matrix(matrix);
      ops.llm_pack(target, slab, first, upload(source.rows, rows), upload(source.columns, columns));
    });
  };

  const constants = new Float32Array(layout.constants.length);
  for (const { values = [], offset } of layout.constants.regions) constants.set(values, offset);
  const loadConstant = async (offset: number, source: ConstantSource) => {
    const { dtype, shape, descriptor, position } = checkpoint.find(source);
    const { place = Number, convert = Number } = source;
    using stored = Tensor.empty(shape, { dtype: dtype.name, device: "cpu" });
    await read(stored, descriptor, position);
    const values = await stored.readInto(new Float32Array(stored.numel));
    values.forEach((value, index) => (constants[offset + place(index)] = convert(value)));
  };

  const tasks: ((lane: number) => Promise<void>)[] = [
    ...layout.weights.regions.flatMap((matrix) =>
      matrix.sources.flatMap((source) => matrixTasks(matrix, source)),
    ),
    ...layout.constants.regions.flatMap(({ offset, sources }) =>
      sources.map((source) => () => loadConstant(offset, source)),
    ),
  ];
  try {
    await inLanes(tasks);
  } finally {
    for (const map of maps.values()) map.dispose();
  }
  memory.constants.copyFrom(constants);
}
