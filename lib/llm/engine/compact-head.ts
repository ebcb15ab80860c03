/**
 * Maintains the compact LM head: a copy with one byte per weight, which decoding reads first to rule out most tokens
 * ("screening"). It lies at the end of the workspace and covers as many of the head's last rows as fit. Prefill may
 * overwrite part of it, and that part is then rebuilt.
 */
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import { scope } from "../../runtime/tensor/scope.js";
import { carve, type DeviceMemory, type MemoryPlan } from "./memory.js";
import type { Ops } from "../../ops/megakernel.js";
import type { Sampling } from "../sampling/options.js";

/** Rebuilding a row moves three times the bytes that it saves per decode step, so a shorter launch does not rebuild. */
const PAYING_STEPS = 4;

/** A smaller LM head is read in less time than screening's extra exchange between thread blocks takes. */
const MIN_WEIGHTS = 40e6;
/**
 * The kernel's top-k cannot rank logits that are 64 or more below the maximum. Up to this temperature, such a token is
 * never sampled anyway.
 */
const MAX_TOP_K_TEMPERATURE = 2;

/**
 * Whether screening helps. Top-p without top-k needs nearly every logit, and with top-k, screening rules out few rows
 * unless the kernel has far more than k thread blocks.
 */
export function canScreen(
  { temperature, topK, topP }: Sampling,
  { layout, multiprocessors }: MemoryPlan,
): boolean {
  if (layout.head.length < MIN_WEIGHTS) return false;
  if (temperature === 0) return true;
  return topK === 0 ? topP === 1 : 2 * topK <= multiprocessors && temperature <= MAX_TOP_K_TEMPERATURE;
}

/** Rebuilds overwritten rows if a launch of `steps` repays it, and returns how many rows can be screened. */
export function prepareCompactHead(ops: Ops, memory: DeviceMemory, steps: number): number {
  const { head } = memory.plan.layout;
  const rowsAfter = (offset: number) => {
    const rows = Math.min(head.rows, Math.max(0, memory.workspace.numel - offset) / head.columns);
    return Math.floor(rows / MEGAKERNEL.compactRows) * MEGAKERNEL.compactRows;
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
