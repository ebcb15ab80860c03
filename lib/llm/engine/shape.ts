/** What all of a model's layers have in common, as `ModelShape` in cuda/megakernel/megakernel.h takes it. */
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import {
  allLayers,
  parametersOf,
  type Attention,
  type DeltaNet,
  type Mixture,
  type ModelSpec,
} from "../spec/spec.js";

/** The kernel works on groups of this many rows, and copies this many 16-bit values at a time. */
export const GROUP_ROWS = 8;

/** The rows of the LM head, and so of the logits, with the padding of the last group. */
export const headRows = ({ vocabulary }: ModelSpec): number =>
  Math.ceil(vocabulary / GROUP_ROWS) * GROUP_ROWS;

export const attentionShape = (
  { queryHeads, kvHeads, headSize, norms, scale, gated }: Attention,
  epsilon: number,
) => ({
  queryHeads,
  kvHeads,
  headSize,
  norm: { size: norms ? headSize : 0, epsilon },
  scale,
  gated,
});

export const deltaShape = (
  { keyHeads, valueHeads }: Pick<DeltaNet, "keyHeads" | "valueHeads">,
  epsilon: number,
) => ({
  keyHeads,
  valueHeads,
  // The kernel skips the queries' 1/sqrt(keySize) scale, which keeps a head's output from underflowing float16. The
  // RMSNorm that follows cancels the scale, provided that its epsilon is scaled to match.
  norm: { size: MEGAKERNEL.deltaHeadSize, epsilon: epsilon * MEGAKERNEL.deltaHeadSize },
});

export const mixtureShape = ({ experts, active, shared, renormalizes }: Mixture) => ({
  experts: experts.length,
  active,
  width: experts[0]!.width,
  hasShared: shared !== undefined,
  renormalizes,
});

const DENSE = { experts: 0, active: 0, width: 0, hasShared: false, renormalizes: false };

/** The spec must fit the megakernel, so the first block of each kind stands for all. */
export function kernelShape(spec: ModelSpec, dtype: DType, isQuantized: boolean) {
  const { hidden, vocabulary, epsilon, layers } = spec;
  const mixers = allLayers(spec).map(({ mixer }) => mixer.body);
  const { body, normAfter } = layers[0]!.feedForward;
  const [mlp, count] =
    body.kind === "mlp" ? [body, 1] : [body.experts[0]!, body.active + (body.shared ? 1 : 0)];
  return {
    isDelta: layers.map(({ mixer }) => mixer.body.kind === "delta"),
    hidden,
    mlp: count * mlp.width,
    vocabulary,
    norm: { size: hidden, epsilon },
    attention: attentionShape(
      mixers.find((body) => body.kind === "attention")!,
      epsilon,
    ),
    delta: deltaShape(
      mixers.find((body) => body.kind === "delta") ?? { keyHeads: 0, valueHeads: 0 },
      epsilon,
    ),
    mixture: body.kind === "mlp" ? DENSE : mixtureShape(body),
    isBFloat16: dtype === "bfloat16",
    embeddingScale: spec.embeddingScale ?? 1,
    usesGelu: mlp.activation === "geluTanh",
    hasBiases: [...parametersOf(spec)].some(({ role }) => role === "bias"),
    // The kernel for quantised weights is also the one that has experts.
    isQuantized: isQuantized || body.kind === "mixture",
    normsResults: normAfter !== undefined,
  };
}
