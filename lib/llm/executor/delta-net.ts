/** A Gated DeltaNet block. All but its projections is computed in float32. */
import { deltaRule } from "../../ops/delta/delta-rule.js";
import {
  add,
  cat,
  exp,
  fuse,
  indexSelect,
  mul,
  neg,
  rmsNorm,
  sigmoid,
  silu,
  softplus,
  sum,
} from "../../ops/index.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { DeltaNet } from "../spec/spec.js";
import { writeRows, type Batch, type DeltaInputs } from "./batch.js";
import type { Parameters } from "./parameters.js";

/** Added to the sum of squares when queries and keys are scaled to unit length. */
const LENGTH_EPSILON = 1e-6;

const decayOf = fuse((step, bias, logRate) => exp(neg(mul(exp(logRate), softplus(add(step, bias))))));
const siluGated = fuse((x, gate) => mul(x, silu(gate)));

/** The shapes of one sequence's recurrent state: the convolution's last inputs, and a matrix for each value head. */
export const slotShapes = ({ input, taps, valueHeads, keySize, valueSize }: DeltaNet): number[][] => [
  [taps - 1, input.weight.shape[0]!],
  [valueHeads, keySize, valueSize],
];

/** `x` is `[tokens, hidden]`. Each sequence's slot in `state` is brought up to date. Gives the output projection's input. */
export function mixDelta(
  block: DeltaNet,
  weights: Parameters,
  state: readonly Tensor[],
  batch: Batch,
  x: Tensor,
): Tensor {
  for (const { position, slot } of batch.segments) {
    if (position === 0) for (const tensor of state) tensor.select(0, slot).fill(0);
  }
  const [input, gate, beta, step] = weights
    .projectAll(x, [block.input, block.gate, block.beta, block.step])
    .map((rows) => rows.to("float32").contiguous()) as [Tensor, Tensor, Tensor, Tensor];
  const decays = decayOf(step, weights.get(block.stepBias), weights.get(block.logRate));
  const inputs: DeltaInputs = [input, decays, sigmoid(beta)];
  batch.observer.beforeRecurrence?.(block, state, inputs);
  const out = recur(block, weights, state, batch, inputs);
  const gated = siluGated(weights.norm(out, block.norm, "float32").reshape([x.shape[0]!, -1]), gate);
  return gated.to(x.dtype);
}

/** The part of the block that has a state: the convolution and the delta rule. Gives `[tokens, valueHeads, valueSize]`. */
export function recur(
  block: DeltaNet,
  weights: Parameters,
  state: readonly Tensor[],
  batch: Batch,
  [projected, decays, betas]: DeltaInputs,
): Tensor {
  const { keyHeads, valueHeads, keySize, valueSize } = block;
  const [earlierInputs, matrices] = state as [Tensor, Tensor];
  const tokens = projected.shape[0]!;
  const mixed = silu(convolve(projected, weights.get(block.convolution), earlierInputs, batch));
  const keyWidth = keyHeads * keySize;
  // An RMSNorm gives each head the length sqrt(keySize). Keys get length 1, and queries 1 / sqrt(keySize).
  const withLength = (start: number, factor: number) => {
    const heads = mixed.slice(1, start, start + keyWidth).reshape([tokens, keyHeads, keySize]);
    return mul(rmsNorm(heads, { eps: LENGTH_EPSILON / keySize }), factor);
  };
  const [queries, keys] = [withLength(0, 1 / keySize), withLength(keyWidth, keySize ** -0.5)];
  const values = mixed
    .slice(1, 2 * keyWidth)
    .reshape([tokens, valueHeads, valueSize])
    .contiguous();
  const out = Tensor.empty(values.shape, { device: values.device });
  deltaRule(out, matrices, queries, keys, values, decays, betas, batch.offsets, batch.slots);
  return out;
}

/** A causal convolution of each channel by itself. `filters` is `[channels, 1, taps]`. */
function convolve(inputs: Tensor, filters: Tensor, earlierInputs: Tensor, batch: Batch): Tensor {
  const [channels, , taps] = filters.shape as [number, number, number];
  const sequences = batch.segments.length;
  const { read, kept } = batch.convolutionRows(taps);
  const earlier = indexSelect(earlierInputs, 0, batch.slots).reshape([sequences * (taps - 1), channels]);
  const table = cat([earlier, inputs]);
  const width = (taps - 1) * channels;
  const slots = earlierInputs.reshape([earlierInputs.shape[0]!, width]);
  writeRows(slots, batch.slots, indexSelect(table, 0, kept).reshape([sequences, width]));
  const windows = indexSelect(table, 0, read).reshape([-1, taps, channels]);
  return sum(mul(windows, filters.squeeze(1).transpose().contiguous(), { out: windows }), 1);
}
