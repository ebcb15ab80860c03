/** A Gated DeltaNet block. */
import { deltaRule } from "../../ops/delta/delta-rule.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { DeltaNet } from "../spec/spec.js";
import type { Batch } from "./batch.js";
import { sharedInputProjections } from "./joined.js";
import type { Parameters } from "./parameters.js";

/** One sequence's recurrent state: the convolution's last inputs, and then a matrix for each value head. */
export const slotLayout = ({ input, taps, valueHeads, keySize, valueSize }: DeltaNet) => ({
  shape: [input.weight.shape[0]! * taps + valueHeads * valueSize * keySize],
  dtype: "float32" as const,
});

/** `x` is `[tokens, hidden]`. Each sequence's slot in `state` is brought up to date. Gives the output projection's input. */
export function mixDelta(
  block: DeltaNet,
  weights: Parameters,
  state: readonly Tensor[],
  batch: Batch,
  x: Tensor,
): Tensor {
  const projected = weights.projectAll(x, sharedInputProjections(block), batch.observer.inputsOf?.(block));
  return recur(block, weights, state, batch, projected);
}

/** All of the block between its projections. The result's padding rows are not written. */
export function recur(
  block: DeltaNet,
  weights: Parameters,
  [slots]: readonly Tensor[],
  batch: Batch,
  projected: readonly Tensor[],
): Tensor {
  const { convolution, stepBias, logRate, norm, keyHeads, valueHeads, keySize, valueSize } = block;
  const constants = [convolution, stepBias, logRate, norm].map((parameter) => weights.get(parameter));
  const out = Tensor.empty([batch.sizes.rows, valueHeads * valueSize], weights.placement);
  const sequences = [batch.offsets, batch.kvLengths, batch.slots];
  deltaRule(
    out,
    slots,
    ...projected,
    ...constants,
    ...sequences,
    keyHeads,
    keySize,
    weights.epsilon,
    batch.longest,
  );
  return out;
}
