/**
 * Keeps the one-byte copy of the LM head that decoding screens with. It takes the end of the workspace, so it
 * covers as many of the head's last rows as fit there, and those that were written over are made again.
 */
import { scope } from "../tensor/scope.js";
import { carve, type DeviceMemory, type MemoryPlan } from "./memory.js";
import type { Ops } from "./ops.js";
import type { Sampling } from "./options.js";

/** kCompactRows in cuda/megakernel/megakernel.h. */
const GROUP_ROWS = 16;
/** Making a row moves three times the bytes that screening it saves in a step. */
const PAYING_STEPS = 4;

/** Reading a head of fewer weights takes no longer than screening's extra exchange between blocks. */
const MIN_WEIGHTS = 40e6;
/** Top-k cannot tell apart logits 64 or more under the largest. Up to this temperature no such token is ever drawn. */
const MAX_TOP_K_TEMPERATURE = 2;

/** Top-p alone needs nearly every logit, and top-k rules out few rows unless the kernel has far more than k blocks. */
export function canScreen(
  { temperature, topK, topP }: Sampling,
  { layout, multiprocessors }: MemoryPlan,
): boolean {
  if (layout.head.length < MIN_WEIGHTS) return false;
  if (temperature === 0) return true;
  return topK === 0 ? topP === 1 : 2 * topK <= multiprocessors && temperature <= MAX_TOP_K_TEMPERATURE;
}

/** Gives how many rows a launch of `steps` can screen. */
export function prepareCompactHead(ops: Ops, memory: DeviceMemory, steps: number): number {
  const { head } = memory.plan.layout;
  const rowsAfter = (offset: number) => {
    const rows = Math.min(head.rows, Math.max(0, memory.workspace.numel - offset) / head.columns);
    return Math.floor(rows / GROUP_ROWS) * GROUP_ROWS;
  };
  const wanted = rowsAfter(0);
  const intact = rowsAfter(memory.lentBytes);
  if (intact === wanted || steps < PAYING_STEPS) return intact;
  scope(() => {
    const [first, count] = [head.rows - wanted, wanted - intact];
    ops.llm_compact(
      carve(memory.workspace, memory.workspace.numel - wanted * head.columns, "uint8", [count, head.columns]),
      carve(memory.bounds, 2 * first, "float32", [count, 2]),
      memory.matrix(head).slice(0, first, first + count),
    );
  });
  memory.lentBytes = 0;
  return wanted;
}
