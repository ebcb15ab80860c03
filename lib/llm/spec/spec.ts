/**
 * A model as data: its layers, and the tensors that each one reads. A family makes the spec from a config, and both
 * executors run from it.
 */
import type { Activation } from "../../ops/matmul/linear.js";
import type { Shape } from "../../runtime/tensor/layout.js";

export const EMBEDDING = "embed_tokens.weight";
export const LM_HEAD = "lm_head.weight";

/** A stored tensor, under the name that a `WeightSource` gives it. */
export interface Parameter {
  /** A matrix may be quantised, a bias takes the activations' dtype, and a constant is kept in float32. */
  readonly role: "matrix" | "bias" | "constant";
  readonly name: string;
  readonly shape: Shape;
  /** The rows that are meant, where several projections are stored as one matrix. */
  readonly part?: readonly [start: number, end: number];
  /** Added to each value. Some families store a norm's weights as offsets from 1. */
  readonly offset?: number;
}

export interface Projection {
  readonly weight: Parameter;
  readonly bias?: Parameter;
}

/** Rotary position embedding. */
export interface Rope {
  /** Radians per position, for each rotated pair of a head's dimensions. */
  readonly frequencies: readonly number[];
  /** Multiplies the cosines and sines. */
  readonly scale: number;
}

export interface Attention {
  readonly kind: "attention";
  readonly queryHeads: number;
  readonly kvHeads: number;
  readonly headSize: number;
  readonly query: Projection;
  readonly key: Projection;
  readonly value: Projection;
  readonly output: Projection;
  /** RMSNorms over each head, before the rotation. */
  readonly norms?: { readonly query: Parameter; readonly key: Parameter };
  /** Whether each head's query rows are followed by as many for a sigmoid gate on its output. */
  readonly gated: boolean;
  readonly rope?: Rope;
  /** Multiplies the scores. */
  readonly scale: number;
  /** How many keys a query sees, its own included. Undefined if it sees the whole context. */
  readonly window?: number;
  /** Whether a query also sees the later tokens of its step, as in a drafter's block. */
  readonly seesAhead?: boolean;
  /** Whether its keys and values are cached in 8 bits. */
  readonly cachesInt8?: boolean;
}

/** Gated DeltaNet: linear attention with a recurrent state, after a short causal convolution. */
export interface DeltaNet {
  readonly kind: "delta";
  readonly keyHeads: number;
  readonly valueHeads: number;
  readonly keySize: number;
  readonly valueSize: number;
  readonly taps: number;
  /** Gives the queries, keys and values side by side. */
  readonly input: Projection;
  readonly convolution: Parameter;
  /** Each head's write strength is the sigmoid of this. */
  readonly beta: Projection;
  /** Each head's state decays by `exp(-exp(logRate) * softplus(step + stepBias))` a token. */
  readonly step: Projection;
  readonly stepBias: Parameter;
  readonly logRate: Parameter;
  /** An RMSNorm over each head's output, which the SiLU of `gate` then multiplies. */
  readonly norm: Parameter;
  readonly gate: Projection;
  readonly output: Projection;
}

/** `down(activation(gate(x)) * up(x))` */
export interface Mlp {
  readonly kind: "mlp";
  readonly width: number;
  readonly activation: Activation;
  readonly gate: Projection;
  readonly up: Projection;
  readonly down: Projection;
}

/** A mixture of experts: each token goes through the `active` experts that the router's softmax ranks highest. */
export interface Mixture {
  readonly kind: "mixture";
  readonly router: Projection;
  readonly experts: readonly Mlp[];
  readonly active: number;
  /** Whether the chosen experts' probabilities are scaled to sum to 1. */
  readonly renormalizes: boolean;
  /** An expert for every token, weighted by the sigmoid of `gate`. */
  readonly shared?: { readonly mlp: Mlp; readonly gate: Projection };
}

/** Adds `normAfter(body(norm(x)))` to the residual stream `x`. The norms are RMSNorms. */
export interface Block<Body> {
  readonly norm: Parameter;
  readonly body: Body;
  readonly normAfter?: Parameter;
}

export interface Layer {
  readonly mixer: Block<Attention | DeltaNet>;
  readonly feedForward: Block<Mlp | Mixture>;
}

/** A multi-token prediction (MTP) head: one more layer, which drafts from the model's last hidden state. */
export interface PredictionHead {
  readonly embeddingNorm: Parameter;
  readonly hiddenNorm: Parameter;
  /** Acts on the normed embedding and hidden state, side by side. */
  readonly join: Parameter;
  readonly layer: Layer;
  readonly norm: Parameter;
}

/** What a family says about a model. */
export interface Network {
  readonly layers: readonly Layer[];
  readonly norm: Parameter;
  /** The most tokens in a sequence. */
  readonly context: number;
  readonly embeddingScale?: number;
  /** The logits become `softCap * tanh(logits / softCap)`. */
  readonly softCap?: number;
  /** Set for a family whose activations pass the range of float16. */
  readonly overflowsFloat16?: boolean;
  /** It only adds speed, so a checkpoint may lack it. */
  readonly predictor?: PredictionHead;
}

export interface ModelSpec extends Network {
  readonly family: string;
  readonly hidden: number;
  readonly vocabulary: number;
  /** Of every RMSNorm. */
  readonly epsilon: number;
  readonly embedding: Parameter;
  /** It is `embedding` itself if the two are tied. */
  readonly head: Parameter;
  readonly stopTokens: readonly number[];
}

/** The model's layers, and then that of its MTP head. */
export const allLayers = ({ layers, predictor }: Pick<Network, "layers" | "predictor">): readonly Layer[] =>
  predictor ? [...layers, predictor.layer] : layers;

/** The same model with an 8-bit KV cache. */
export function withInt8Cache(spec: ModelSpec): ModelSpec {
  const change = (layer: Layer): Layer => {
    const { mixer } = layer;
    return mixer.body.kind === "attention"
      ? { ...layer, mixer: { ...mixer, body: { ...mixer.body, cachesInt8: true } } }
      : layer;
  };
  const { layers, predictor } = spec;
  return {
    ...spec,
    layers: layers.map(change),
    predictor: predictor && { ...predictor, layer: change(predictor.layer) },
  };
}

/** The parameters in any part of a spec, each once. */
export function parametersOf(part: object, found = new Set<Parameter>()): Set<Parameter> {
  if ("role" in part) return found.add(part as Parameter);
  for (const child of Object.values(part) as unknown[]) {
    if (typeof child === "object" && child !== null) parametersOf(child, found);
  }
  return found;
}

/** The parameters that the model's result depends on. */
export const requiredParameters = (spec: object): Parameter[] => [
  ...parametersOf({ ...spec, predictor: undefined }),
];
