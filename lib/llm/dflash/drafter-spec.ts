/** Turns a DFlash drafter's config into a spec, and checks that it fits the model that it is to draft for. */
import * as v from "valibot";
import { checkShape } from "../../base/document.js";
import { KernelError } from "../../base/errors.js";
import { Config, flag, positive, size, unsupportedModel } from "../families/config.js";
import { attention, decoder, mlp, norm, projection } from "../families/parts.js";
import { lateWindows } from "../families/qwen2.js";
import { qwen3 } from "../families/qwen3.js";
import { readRotation } from "../families/rope.js";
import type { ModelSpec, Parameter, Projection } from "../spec/spec.js";

const ARCHITECTURE = "DFlashDraftModel";
const MAX_BLOCK = 64;

/** A few Qwen3 layers, between the embedding and the LM head of the target. */
export interface DrafterSpec extends ModelSpec {
  /** The target's layers after which its residual stream is read. */
  readonly taps: readonly number[];
  /** Turn a token's taps, side by side, into the vector that every layer makes its key and value from. */
  readonly join: Projection;
  readonly joinNorm: Parameter;
  /** A block is the newest token, and a mask token in the place of each guess. */
  readonly blockSize: number;
  readonly maskToken: number;
}

const index = v.pipe(v.number(), v.safeInteger(), v.minValue(0));

/** These are looked for under `dflash_config`, and then at the top level. */
const OWN = {
  block_size: v.nullish(v.pipe(size, v.minValue(2)), 16),
  mask_token_id: index,
  target_layer_ids: v.pipe(v.array(index), v.nonEmpty()),
  input_embedding_scale: v.nullish(positive, 1),
  // Neither changes which token is the likeliest, so they are not applied.
  output_multiplier: v.nullish(positive),
  final_logit_softcapping: v.nullish(v.number()),
};

const OuterSchema = v.looseObject({
  architectures: v.nullish(v.array(v.string()), []),
  dflash_config: v.nullish(v.looseObject({}), {}),
});

/** Refuses every other kind of drafter. It would guess badly here, with no error to show for it. */
function readDrafterConfig(json: unknown, source: string): Config {
  const {
    architectures,
    dflash_config: own,
    ...rest
  } = checkShape(json, OuterSchema, source, "INVALID_FILE");
  if (architectures.join() !== ARCHITECTURE) {
    const found = `the architecture "${architectures.join()}"`;
    throw unsupportedModel(source, found, `drafters of the first DFlash, "${ARCHITECTURE}"`);
  }
  // A list of layer types needs no switch to turn its sliding layers on.
  const defaults = { ...qwen3.defaults, use_sliding_window: Boolean(rest.layer_types) };
  const config = new Config({ ...defaults, ...rest, ...own }, source, undefined);
  config.refuse("conv_kernel_size", "selector_rank", "quantization_config");
  config.refuse(...Object.keys(own).filter((key) => !(key in OWN)));
  return config;
}

/** `json` is what the drafter's config.json holds, and `source` names it in errors. */
export function describeDrafter(json: unknown, source: string, target: ModelSpec): DrafterSpec {
  const config = readDrafterConfig(json, source);
  const values = config.read({
    ...OWN,
    num_target_layers: size,
    attention_bias: flag,
    is_causal: v.nullish(v.boolean()),
  });
  const { hidden_size: hidden, vocab_size: vocabulary, rms_norm_eps: epsilon } = config.common;
  const shapeOf = (layers: number, width: number, tokens: number) =>
    `${layers} layers of width ${width} and a vocabulary of ${tokens}`;
  // A config may count the layer of Qwen3.5's MTP head too.
  const countsHead =
    target.family.startsWith("qwen3_5") && values.num_target_layers === target.layers.length + 1;
  const wanted = shapeOf(values.num_target_layers - Number(countsHead), hidden, vocabulary);
  const given = shapeOf(target.layers.length, target.hidden, target.vocabulary);
  if (wanted !== given) {
    throw new KernelError(
      "UNSUPPORTED_MODEL",
      `${source} is a drafter for a model with ${wanted}, but this model has ${given}. Use the one that was trained for it.`,
    );
  }
  config.atMost("mask_token_id", values.mask_token_id, vocabulary - 1);
  // For the last layer, `transformers` gives the final norm's output instead of the residual stream.
  for (const tap of values.target_layer_ids) config.atMost("the target layer", tap, target.layers.length - 2);

  // A drafter that is past its trained positions only guesses worse, so its context is the target's.
  const rotation = { ...readRotation(config), context: target.context };
  const windows = lateWindows(config);
  const network = decoder(config, rotation, (layer, at) => [
    {
      ...attention(config, layer, rotation, {
        bias: values.attention_bias,
        normOffset: 0,
        window: windows[at],
      }),
      seesAhead: !(values.is_causal ?? windows[at] !== undefined),
    },
    mlp(config, layer),
  ]);
  return {
    ...{ family: "DFlash", hidden, vocabulary, epsilon, stopTokens: [], ...network },
    embedding: target.embedding,
    embeddingScale: values.input_embedding_scale,
    head: target.head,
    taps: values.target_layer_ids,
    join: projection("fc", hidden, values.target_layer_ids.length * hidden),
    joinNorm: norm("hidden_norm", hidden),
    blockSize: config.atMost("block_size", values.block_size, MAX_BLOCK),
    maskToken: values.mask_token_id,
  };
}

/** What the drafter's own checkpoint holds. */
export const ownPart = ({ epsilon, layers, norm, join, joinNorm }: DrafterSpec) => ({
  epsilon,
  layers,
  norm,
  join,
  joinNorm,
});
