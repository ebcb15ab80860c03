import { checkOptions, invalidArgument } from "../../base/arguments.js";
import type { Op } from "../../kernel/op.js";
import { ATTENTION } from "../../runtime/native/kernel-constants.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { blockSizeOf, checkTensor, countOf, flagOf, wrongShape } from "./checks.js";

export interface SelectBlocksOptions {
  /** Keeps this many of the best-scoring blocks in each row, besides the sink and local ones. */
  top?: number;
  /** Keeps blocks that score at least this fraction of their row's best. The scores must not be negative. */
  threshold?: number;
  /** Attention sinks: how many blocks at the start of each row are always kept. By default 1. */
  sink?: number;
  /** Always keeps the blocks on the diagonal, and `local - 1` on either side. By default 1. */
  local?: number;
  /** Leaves out the blocks past the diagonal. */
  causal?: boolean;
  /** As for attention. */
  blockSize?: number;
  /** The query and key lengths in tokens, which locate the diagonal. Needed when the two differ. */
  qLength?: number;
  kvLength?: number;
  out?: Tensor;
}

export type RunSelectBlocks = (scores: Tensor, options?: SelectBlocksOptions) => Tensor;

const OPTIONS = ["top", "threshold", "sink", "local", "causal", "blockSize", "qLength", "kvLength", "out"];

/** Wraps the native function, which takes every argument by position. */
export function selectBlocksOver(native: Op): RunSelectBlocks {
  return (scores, options = {}) => {
    checkTensor("scores", scores);
    checkOptions("select_blocks", options, OPTIONS);
    const blockSize = blockSizeOf(options.blockSize);
    const [, , qBlocks = 0, kvBlocks = 0] = scores.shape;
    const isTooLarge =
      Math.max(scores.numel, qBlocks * blockSize, kvBlocks * blockSize) >= ATTENTION.unlimited;
    if (scores.shape.length !== 4 || isTooLarge) {
      const needed =
        "shape [batch, heads, query blocks, key blocks], with fewer than 2^29 elements and tokens";
      throw wrongShape("scores", scores, needed);
    }

    // A square grid of blocks with no lengths given is taken for self-attention. Any other grid needs the lengths.
    const isSquare = qBlocks === kvBlocks && options.qLength === undefined && options.kvLength === undefined;
    const lengthOf = (name: "qLength" | "kvLength", blocks: number) => {
      const length = isSquare ? blocks * blockSize : options[name];
      if (Number.isInteger(length) && Math.ceil(length! / blockSize) === blocks) return length;
      throw invalidArgument(name, `the number of tokens in the ${blocks} blocks of ${blockSize}`, length);
    };
    const { threshold, top = threshold === undefined ? 0 : Infinity, sink = 1, local = 1, out } = options;
    if (threshold !== undefined && !(threshold >= 0 && threshold <= 1))
      throw invalidArgument("threshold", "a number from 0 to 1", threshold);

    return native.run(
      scores,
      blockSize,
      lengthOf("qLength", qBlocks),
      lengthOf("kvLength", kvBlocks),
      flagOf("causal", options.causal),
      countOf("sink", sink),
      countOf("local", local),
      countOf("top", top),
      threshold ?? 0,
      { out },
    );
  };
}
