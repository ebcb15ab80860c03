/** Chooses the kernel for a formula and a walk. The driver compiles its PTX when it is first launched. */
import { createHash } from "node:crypto";
import { addGeneratedKernel, flavourOf } from "../../../runtime/device/builtin-code.js";
import { native } from "../../../runtime/native/binding.js";
import type { Formula } from "../program/program.js";
import { countGroups } from "./groups.js";
import type { Launch } from "./launch.js";
import { writeKernel, type Access, type KernelForm, type KernelSource } from "./ptx-kernel.js";
import { inTiles, type Walk } from "./walk.js";

/** The architectures at which the PTX differs. Later GPUs compile that of the newest. */
const TARGETS = [90, 80, 75];
const VECTOR_BYTES = 16;
/** On an H100, 128 and 1,024 are up to 3% slower. */
const THREADS = 256;
/** With a transposed input, a block takes a tile this many groups wide. */
const TILE_GROUPS = 4;

/** A thread takes one vector of the widest dtype. */
const lanesFor = (formula: Formula) =>
  VECTOR_BYTES / Math.max(...[formula, ...formula.program.inputs].map(({ dtype }) => dtype.bytes));

const accessOf = (stride: number): Access =>
  stride === 1 ? "contiguous" : stride === 0 ? "repeated" : "strided";

export function formOf(formula: Formula, walk: Walk, sm: number): KernelForm {
  const { size, strides } = walk[0]!;
  let lanes = lanesFor(formula);
  // A group stays within a row, so short rows get short groups.
  while (walk.length > 1 && lanes / 2 >= size) lanes /= 2;
  return {
    sm: TARGETS.find((target) => target <= sm)!,
    rank: walk.length,
    lanes,
    accesses: strides.map(accessOf),
    isHuge: walk.length > 1 && countGroups(walk, lanes) >= 2 ** 31,
  };
}

interface GeneratedKernel {
  /** The two numbers that end its symbol, as a variant's sizes end those of a pack's kernels. */
  readonly id: readonly number[];
  readonly geometry: KernelSource["geometry"];
}

/** Names the kernel by a hash of its code, so that equal code compiles once, and the driver's disk cache finds it. */
function generate(formula: Formula, form: KernelForm): GeneratedKernel {
  const source = writeKernel(formula, form);
  const hash = createHash("sha256").update(source.text("")).digest();
  const id = [0, 4].map((offset) => (hash.readUInt32LE(offset) >>> 1) | 1);
  const symbol = `nk_elementwise_${id.join("_")}`;
  addGeneratedKernel(symbol, source.text(symbol));
  return { id, geometry: source.geometry };
}

const kernels = new WeakMap<Formula, Map<string, GeneratedKernel>>();

export function planOnGpu(formula: Formula, plain: Walk, device: number): Launch {
  const walk = inTiles(plain, TILE_GROUPS * lanesFor(formula), THREADS / TILE_GROUPS);
  const form = formOf(formula, walk, flavourOf(device).sm);
  const key = Object.values(form).join();
  const known = kernels.get(formula) ?? new Map<string, GeneratedKernel>();
  const kernel = known.get(key) ?? generate(formula, form);
  kernels.set(formula, known.set(key, kernel));

  const blocks = Math.ceil(countGroups(walk, form.lanes) / THREADS);
  return {
    call: native().builtins.elementwise!,
    // The kernel needs only the tensors' addresses.
    layouts: [formula, ...formula.program.inputs].map(({ dtype }) => ({ encoded: [dtype.key, 0] })),
    integers: [...kernel.geometry.map((fact) => fact(walk)), blocks, THREADS, ...kernel.id],
  };
}
