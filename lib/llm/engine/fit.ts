/** Which models the megakernel can run. It is compiled for one shape of each kind of block, with no biases. */
import { isDeepStrictEqual } from "node:util";
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import { requiredParameters, type Attention, type ModelSpec } from "../spec/spec.js";
import { CONVOLUTION_TAPS } from "./mixers.js";

/** The kernel has no scale on its rotation, but one on the whole of each head is just a scale on the scores. */
const isPlain = ({ window, rope, headSize }: Attention): boolean =>
  !window && !!rope && (rope.scale === 1 || 2 * rope.frequencies.length === headSize);

export function fitsMegakernel(spec: ModelSpec): boolean {
  const blocks = spec.layers.flatMap(({ mixer, feedForward }) => [mixer, feedForward]);
  const ropes = blocks.flatMap(({ body }) => (body.kind === "attention" ? [body.rope] : []));
  const bodyFits = ({ body }: (typeof blocks)[number]) => {
    switch (body.kind) {
      case "attention":
        return isPlain(body) && !body.cachesInt8;
      case "delta":
        return (
          Math.max(body.keySize, body.valueSize) <= MEGAKERNEL.deltaHeadSize && body.taps <= CONVOLUTION_TAPS
        );
      case "mlp":
        return body.activation === "silu";
      case "mixture":
        return false;
    }
  };
  return (
    spec.layers.length <= MEGAKERNEL.maxLayers &&
    spec.vocabulary <= MEGAKERNEL.maxVocabulary &&
    !spec.embeddingScale &&
    !spec.softCap &&
    blocks.every((block) => !block.normAfter && bodyFits(block)) &&
    ropes.every((rope) => isDeepStrictEqual(rope, ropes[0])) &&
    requiredParameters(spec).every(({ role }) => role !== "bias")
  );
}
