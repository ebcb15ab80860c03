/**
 * Maintains the compact LM head: a copy with one byte per weight, which decoding reads first to rule out most tokens
 * ("screening"). It lies at the end of the executor's workspace and covers as many of the head's last rows as fit. The executor's steps may
 * overwrite part of it, and that part is then rebuilt.
 */
import type { Ops } from "../../ops/megakernel.js";
import { deviceProperties, resolveGpu } from "../../runtime/device/device.js";
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import { keep } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { GeneralExecutor } from "../executor/general.js";
import type { Sampling } from "../sampling/options.js";
import type { ModelSpec } from "../spec/spec.js";
import { headRows } from "./shape.js";

/** The workspace grows to at most this share of the weights' size to hold the copy. */
const WORKSPACE_SHARE = 0.13;
/** Rebuilding a row moves three times the bytes that it saves per decode step, so a shorter launch does not rebuild. */
const PAYING_STEPS = 4;

/** A smaller LM head is read in less time than screening's extra exchange between thread blocks takes. */
const MIN_WEIGHTS = 40e6;
/**
 * The kernel's top-k cannot rank logits that are 64 or more below the maximum. Up to this temperature, such a token is
 * never sampled anyway.
 */
const MAX_TOP_K_TEMPERATURE = 2;

/** The size of workspace that the copy asks for. */
export function compactHeadBytes(spec: ModelSpec, weightBytes: number): number {
  const whole = headRows(spec) * spec.hidden;
  return whole < MIN_WEIGHTS ? 0 : Math.ceil(Math.min(whole, WORKSPACE_SHARE * weightBytes) / 1024) * 1024;
}

/**
 * Whether screening helps. Top-p without top-k needs nearly every logit, and with top-k, screening rules out few rows
 * unless the kernel has far more than k thread blocks.
 */
export function canScreen(
  { temperature, topK, topP }: Sampling,
  headWeights: number,
  multiprocessors: number,
): boolean {
  if (headWeights < MIN_WEIGHTS) return false;
  if (temperature === 0) return true;
  return topK === 0 ? topP === 1 : 2 * topK <= multiprocessors && temperature <= MAX_TOP_K_TEMPERATURE;
}

export class CompactHead implements Disposable {
  /** The scale and error bound of each row of the head. */
  readonly #bounds: Tensor;
  readonly #multiprocessors: number;

  constructor(
    private readonly ops: Ops,
    private readonly executor: GeneralExecutor,
  ) {
    const { spec, device, workspace } = executor;
    this.#bounds = executor.run(() => keep(Tensor.empty([headRows(spec), 2], { device })));
    this.#multiprocessors = deviceProperties(resolveGpu(device, "A model")).multiprocessors;
    workspace!.dirtyBytes = Infinity;
  }

  helps(sampling: Sampling): boolean {
    const { vocabulary, hidden } = this.executor.spec;
    return canScreen(sampling, vocabulary * hidden, this.#multiprocessors);
  }

  /**
   * Gives the rows that a launch can screen and their bounds, if any. It first rebuilds overwritten rows, if a launch
   * of `steps` repays that. The caller provides the stream and the scope.
   */
  prepare(sampling: Sampling, steps: number): [copy: Tensor, bounds: Tensor] | undefined {
    if (!this.helps(sampling)) return undefined;
    const { spec, weights } = this.executor;
    const workspace = this.executor.workspace!;
    const rows = headRows(spec);
    // The kernel copies from 16-byte boundaries.
    const end = Math.floor(workspace.memory.numel / 16) * 16;
    const rowsAfter = (offset: number) => {
      const count = Math.min(rows, Math.max(0, end - offset) / spec.hidden);
      return Math.floor(count / MEGAKERNEL.compactRows) * MEGAKERNEL.compactRows;
    };
    const lastRows = (count: number): [Tensor, Tensor] => [
      workspace.memory.slice(0, end - count * spec.hidden, end).reshape([count, spec.hidden]),
      this.#bounds.slice(0, rows - count),
    ];
    const [wanted, intact] = [rowsAfter(0), rowsAfter(workspace.dirtyBytes)];
    if (intact === wanted || steps < PAYING_STEPS) return intact > 0 ? lastRows(intact) : undefined;
    const [copy, bounds] = lastRows(wanted);
    const exact = (weights.matrix(spec.head) as Tensor).slice(
      0,
      rows - wanted,
      Math.min(spec.vocabulary, rows - intact),
    );
    this.ops.llm_compact(copy.slice(0, 0, wanted - intact), bounds.slice(0, 0, wanted - intact), exact);
    workspace.dirtyBytes = 0;
    return [copy, bounds];
  }

  [Symbol.dispose](): void {
    this.#bounds.dispose();
  }
}
