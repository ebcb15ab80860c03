/** The parts that families build their layers from, with the tensor names that `transformers` gives them. */
import * as v from "valibot";
import type { Activation } from "../../ops/matmul/linear.js";
import type { Attention, Layer, Mixture, Mlp, Network, Parameter, Projection } from "../spec/spec.js";
import { flag, size, type Config } from "./config.js";
import type { Rotation } from "./rope.js";

const MAX_WIDTH = 2 ** 17;
const MAX_EXPERTS = 1024;

const ACTIVATIONS = new Map<string, Activation>([
  ["silu", "silu"],
  ["swish", "silu"],
  ["gelu", "gelu"],
  ["gelu_pytorch_tanh", "geluTanh"],
  ["gelu_new", "geluTanh"],
  ["relu", "relu"],
]);

export const matrix = (name: string, ...shape: [number, number]): Parameter => ({
  role: "matrix",
  name,
  shape,
});

export const constant = (name: string, ...shape: number[]): Parameter => ({ role: "constant", name, shape });

export const norm = (module: string, width: number, offset = 0): Parameter => ({
  ...constant(`${module}.weight`, width),
  offset,
});

export const projection = (module: string, outputs: number, inputs: number, biased = false): Projection => ({
  weight: matrix(`${module}.weight`, outputs, inputs),
  bias: biased ? { role: "bias", name: `${module}.bias`, shape: [outputs] } : undefined,
});

export interface AttentionOptions {
  /** On the query, key and value projections. */
  readonly bias?: boolean;
  readonly outputBias?: boolean;
  /** Gives queries and keys their norms, with weights stored as offsets from this. */
  readonly normOffset?: number;
  readonly gated?: boolean;
  readonly window?: number | null;
}

export function attention(
  config: Config,
  layer: string,
  { rope, context }: Rotation,
  { bias, outputBias = bias, normOffset, gated = false, window }: AttentionOptions = {},
): Attention {
  const { hidden_size: hidden, num_attention_heads: queryHeads } = config.common;
  const { headSize } = config;
  const kvHeads = config.common.num_key_value_heads ?? queryHeads;
  if (queryHeads % kvHeads !== 0)
    throw config.invalid(`${kvHeads} KV heads do not divide ${queryHeads} attention heads`);
  const name = `${layer}.self_attn`;
  const headNorm = (part: string) => norm(`${name}.${part}_norm`, headSize, normOffset);
  return {
    kind: "attention",
    queryHeads,
    kvHeads,
    headSize,
    query: projection(`${name}.q_proj`, queryHeads * headSize * (gated ? 2 : 1), hidden, bias),
    key: projection(`${name}.k_proj`, kvHeads * headSize, hidden, bias),
    value: projection(`${name}.v_proj`, kvHeads * headSize, hidden, bias),
    output: projection(`${name}.o_proj`, hidden, queryHeads * headSize, outputBias),
    norms: normOffset === undefined ? undefined : { query: headNorm("q"), key: headNorm("k") },
    gated,
    rope,
    scale: headSize ** -0.5,
    window: window && window < context ? window : undefined,
  };
}

export function activationOf(config: Config, key = "hidden_act"): Activation {
  const name = config.read({ [key]: v.nullish(v.string(), "silu") })[key]!;
  const activation = ACTIVATIONS.get(name);
  if (!activation) throw config.unsupported(`the activation "${name}"`, [...ACTIVATIONS.keys()].join(", "));
  return activation;
}

export interface MlpOptions {
  /** The config's key for the inner width. */
  readonly widthKey?: string;
  readonly activation?: Activation;
  readonly bias?: boolean;
}

/** Reads the config once, and gives a maker of MLPs by their module's name. */
export function mlps(
  config: Config,
  { widthKey = "intermediate_size", activation = activationOf(config), bias }: MlpOptions = {},
): (module: string) => Mlp {
  const width = config.atMost(widthKey, config.read({ [widthKey]: size })[widthKey]!, MAX_WIDTH);
  const hidden = config.common.hidden_size;
  return (module) => ({
    kind: "mlp",
    width,
    activation,
    gate: projection(`${module}.gate_proj`, width, hidden, bias),
    up: projection(`${module}.up_proj`, width, hidden, bias),
    down: projection(`${module}.down_proj`, hidden, width, bias),
  });
}

export const mlp = (config: Config, layer: string, options?: MlpOptions): Mlp =>
  mlps(config, options)(`${layer}.mlp`);

export function mixture(config: Config, layer: string): Mixture {
  const values = config.read({
    num_experts: size,
    num_local_experts: v.nullish(size),
    num_experts_per_tok: size,
    norm_topk_prob: flag,
  });
  const count = config.atMost("num_experts", values.num_local_experts ?? values.num_experts, MAX_EXPERTS);
  const active = values.num_experts_per_tok;
  if (active > count) throw config.invalid(`a token cannot go through ${active} of ${count} experts`);
  const expert = mlps(config, { widthKey: "moe_intermediate_size" });
  return {
    kind: "mixture",
    router: projection(`${layer}.mlp.gate`, count, config.common.hidden_size),
    experts: Array.from({ length: count }, (_, index) => expert(`${layer}.mlp.experts.${index}`)),
    active,
    renormalizes: values.norm_topk_prob,
  };
}

/** A layer with a norm before each of its two blocks. */
export function preNormLayer(
  config: Config,
  name: string,
  [mixer, feedForward]: Bodies,
  normOffset = 0,
): Layer {
  const layerNorm = (part: string) =>
    norm(`${name}.${part}_layernorm`, config.common.hidden_size, normOffset);
  return {
    mixer: { norm: layerNorm("input"), body: mixer },
    feedForward: { norm: layerNorm("post_attention"), body: feedForward },
  };
}

export type Bodies = [mixer: Layer["mixer"]["body"], feedForward: Layer["feedForward"]["body"]];

/** The usual stack of such layers, and the norm after them. */
export function decoder(
  config: Config,
  { context }: Rotation,
  bodiesOf: (layer: string, index: number) => Bodies,
  normOffset = 0,
): Network {
  const { num_hidden_layers: length, hidden_size: hidden } = config.common;
  const layers = Array.from({ length }, (_, index) =>
    preNormLayer(config, `layers.${index}`, bodiesOf(`layers.${index}`, index), normOffset),
  );
  return { layers, norm: norm("norm", hidden, normOffset), context };
}

/** Each layer's sliding window: `window` for those that `layer_types`, or else `slides`, picks. */
export function slidingWindows(
  config: Config,
  window: number | null | undefined,
  slides: (index: number) => boolean,
): (number | undefined)[] {
  const [full, sliding] = ["full_attention", "sliding_attention"];
  const types = config.perLayer("layer_types", [full, sliding], (index) =>
    window && slides(index) ? sliding : full,
  );
  if (!window && types.includes(sliding))
    throw config.invalid(`it has ${sliding} layers, but no window in use`);
  return types.map((type) => (type === sliding ? window! : undefined));
}

/** The window of the families that have a switch for it. */
export function switchedWindow(config: Config): number | null | undefined {
  const { use_sliding_window: isOn } = config.read({ use_sliding_window: flag });
  return isOn ? config.read({ sliding_window: v.nullish(size) }).sliding_window : null;
}
