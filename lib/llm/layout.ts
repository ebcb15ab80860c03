/** Where each tensor of a checkpoint goes on the device. cuda/megakernel/megakernel.h describes the result. */
import { CONVOLUTION_TAPS, DELTA_HEAD_SIZE, HEAD_SIZES, type ModelConfig } from "./config.js";

/** Elements after each row of the KV cache. */
export const ROW_PADDING = 8;
export const LM_HEAD = "lm_head.weight";
export const EMBEDDING = "embed_tokens.weight";

/** From an index in the checkpoint's tensor to one in ours. */
export type IndexMap = (index: number) => number;

export interface Source {
  /** Without the checkpoint's prefix. */
  readonly name: string;
  readonly shape: readonly number[];
}

export interface MatrixSource extends Source {
  readonly rows?: IndexMap;
  readonly columns?: IndexMap;
}

export interface ConstantSource extends Source {
  readonly place?: IndexMap;
  readonly convert?: (value: number) => number;
}

/** A run of elements in one of the model's large tensors. */
export interface Region {
  readonly offset: number;
  readonly length: number;
}

export interface Matrix extends Region {
  readonly rows: number;
  readonly columns: number;
  readonly sources: readonly MatrixSource[];
}

export interface Constants extends Region {
  readonly sources: readonly ConstantSource[];
}

export const roundUp = (value: number, multiple: number): number => Math.ceil(value / multiple) * multiple;

/** Hands out regions one after another, and remembers them. */
class Arena<Details> {
  readonly regions: (Region & Details)[] = [];
  length = 0;

  add(length: number, details: Details): Region & Details {
    const region = { offset: this.length, length, ...details };
    this.length += length;
    this.regions.push(region);
    return region;
  }
}

/** Spreads heads of `size` out to `padded`, from `first` on. */
function spread(size: number, padded: number, first = 0, within: IndexMap = (index) => index): IndexMap {
  return (index) => first + Math.floor(index / size) * padded + within(index % size);
}

/** What a layer has between its input norm and its MLP. */
interface Mixer {
  /** Of the first projection's result, and of the second one's input. */
  readonly rows: number;
  readonly width: number;
  readonly input: readonly MatrixSource[];
  readonly output: MatrixSource;
  readonly constants: readonly (readonly [length: number, sources: ConstantSource[]])[];
  /** Elements of the KV cache, or of the DeltaNet state. */
  readonly memory: number;
}

function attentionMixer(
  { attention, hidden, normOffset }: ModelConfig,
  padded: number,
  context: number,
): Mixer {
  const { queryHeads, kvHeads, headSize, gated, normed } = attention;
  const pairs = attention.frequencies.length;
  const pairUp: IndexMap = (index) =>
    index < 2 * pairs ? 2 * (index % pairs) + Math.floor(index / pairs) : index;
  const width = queryHeads * padded;
  const gateRow = width + 2 * kvHeads * padded;
  // The checkpoint follows each head's queries with its gates.
  const stride = gated ? 2 * headSize : headSize;
  const queries = spread(stride, padded, 0, (index) =>
    index < headSize ? pairUp(index) : gateRow + index - headSize,
  );
  const kvShape = [kvHeads * headSize, hidden];
  const norm = (name: string, first: number): ConstantSource => ({
    name: `self_attn.${name}.weight`,
    shape: [headSize],
    place: (index) => first + pairUp(index),
    convert: (weight) => weight + normOffset,
  });
  return {
    rows: gateRow + (gated ? width : 0),
    width,
    input: [
      { name: "self_attn.q_proj.weight", shape: [queryHeads * stride, hidden], rows: queries },
      { name: "self_attn.k_proj.weight", shape: kvShape, rows: spread(headSize, padded, width, pairUp) },
      {
        name: "self_attn.v_proj.weight",
        shape: kvShape,
        rows: spread(headSize, padded, width + kvHeads * padded),
      },
    ],
    output: {
      name: "self_attn.o_proj.weight",
      shape: [hidden, queryHeads * headSize],
      columns: spread(headSize, padded),
    },
    constants: [[2 * padded, normed ? [norm("q_norm", 0), norm("k_norm", padded)] : []]],
    memory: 2 * kvHeads * context * (padded + ROW_PADDING),
  };
}

function deltaMixer({ delta, hidden }: ModelConfig): Mixer {
  const { keyHeads, valueHeads, keySize, valueSize, taps } = delta;
  const width = valueHeads * DELTA_HEAD_SIZE;
  const valueRow = 2 * keyHeads * DELTA_HEAD_SIZE;
  const channels = valueRow + width;
  const [storedKeys, storedValues] = [2 * keyHeads * keySize, valueHeads * valueSize];
  const keys = spread(keySize, DELTA_HEAD_SIZE);
  const values = (first: number) => spread(valueSize, DELTA_HEAD_SIZE, first);
  const channel: IndexMap = (index) =>
    index < storedKeys ? keys(index) : values(valueRow)(index - storedKeys);
  const tap: IndexMap = (index) =>
    (channel(Math.floor(index / taps)) + 1) * CONVOLUTION_TAPS - taps + (index % taps);
  return {
    rows: roundUp(channels + width + 2 * valueHeads, 8),
    width,
    input: [
      { name: "linear_attn.in_proj_qkv.weight", shape: [storedKeys + storedValues, hidden], rows: channel },
      { name: "linear_attn.in_proj_z.weight", shape: [storedValues, hidden], rows: values(channels) },
      {
        name: "linear_attn.in_proj_b.weight",
        shape: [valueHeads, hidden],
        rows: spread(1, 2, channels + width),
      },
      {
        name: "linear_attn.in_proj_a.weight",
        shape: [valueHeads, hidden],
        rows: spread(1, 2, channels + width + 1),
      },
    ],
    output: { name: "linear_attn.out_proj.weight", shape: [hidden, storedValues], columns: values(0) },
    constants: [
      [
        4 * (channels + valueHeads),
        [
          { name: "linear_attn.conv1d.weight", shape: [storedKeys + storedValues, 1, taps], place: tap },
          {
            name: "linear_attn.A_log",
            shape: [valueHeads],
            place: spread(1, 4, 4 * channels),
            convert: Math.exp,
          },
          { name: "linear_attn.dt_bias", shape: [valueHeads], place: spread(1, 4, 4 * channels + 1) },
        ],
      ],
      [DELTA_HEAD_SIZE, [{ name: "linear_attn.norm.weight", shape: [valueSize] }]],
    ],
    memory: 4 * channels + width * DELTA_HEAD_SIZE,
  };
}

/** The model as the kernels see it. */
function kernelShape(config: ModelConfig, context: number) {
  const { attention, delta, epsilon } = config;
  return {
    isDelta: config.isDelta,
    hidden: roundUp(config.hidden, 64),
    mlp: roundUp(config.mlp, 64),
    vocabulary: config.vocabulary,
    norm: { size: config.hidden, epsilon },
    attention: {
      queryHeads: attention.queryHeads,
      kvHeads: attention.kvHeads,
      headSize: HEAD_SIZES.find((size) => size >= attention.headSize)!,
      context,
      norm: { size: attention.normed ? attention.headSize : 0, epsilon },
      scale: attention.headSize ** -0.5,
      gated: attention.gated,
    },
    delta: {
      keyHeads: delta.keyHeads,
      valueHeads: delta.valueHeads,
      // Leaving out the queries' scale keeps a head's output clear of float16's smallest numbers.
      norm: { size: delta.valueSize, epsilon: epsilon * delta.keySize },
    },
  };
}

export type Layout = ReturnType<typeof layOut>;

/** Regions are added in the order that a decode step uses them. */
export function layOut(config: ModelConfig, context: number) {
  const shape = kernelShape(config, context);
  const weights = new Arena<Omit<Matrix, keyof Region>>();
  const constants = new Arena<Omit<Constants, keyof Region>>();
  const [state, cache] = [new Arena<object>(), new Arena<object>()];
  const named = <Kind extends Source>(prefix: string, sources: readonly Kind[]) =>
    sources.map((source) => ({ ...source, name: prefix + source.name }));
  const matrix = (prefix: string, rows: number, columns: number, sources: readonly MatrixSource[]): Matrix =>
    weights.add(rows * columns, { rows, columns, sources: named(prefix, sources) });
  const norm = (name: string): Constants =>
    constants.add(shape.hidden, {
      sources: [{ name, shape: [config.hidden], convert: (weight) => weight + config.normOffset }],
    });

  const mixers = {
    attention: attentionMixer(config, shape.attention.headSize, context),
    delta: deltaMixer(config),
  };
  const gateAndUp = ["gate", "up"].map((name, index) => ({
    name: `mlp.${name}_proj.weight`,
    shape: [config.mlp, config.hidden],
    rows: spread(1, 2, index),
  }));
  const down = { name: "mlp.down_proj.weight", shape: [config.hidden, config.mlp] };

  const frequencies = constants.add(shape.attention.headSize / 2, { sources: [] });
  const layers = config.isDelta.map((isDelta, index) => {
    const prefix = `layers.${index}.`;
    const mixer = isDelta ? mixers.delta : mixers.attention;
    return {
      isDelta,
      inputNorm: norm(`${prefix}input_layernorm.weight`),
      input: matrix(prefix, mixer.rows, shape.hidden, mixer.input),
      constants: mixer.constants.map(([length, sources]) =>
        constants.add(length, { sources: named(prefix, sources) }),
      ),
      memory: (isDelta ? state : cache).add(mixer.memory, {}),
      output: matrix(prefix, shape.hidden, mixer.width, [mixer.output]),
      mlpNorm: norm(`${prefix}post_attention_layernorm.weight`),
      up: matrix(prefix, 2 * shape.mlp, shape.hidden, gateAndUp),
      down: matrix(prefix, shape.hidden, shape.mlp, [down]),
    };
  });
  norm("norm.weight");
  const table = (name: string) =>
    matrix("", roundUp(config.vocabulary, 8), shape.hidden, [
      { name, shape: [config.vocabulary, config.hidden] },
    ]);
  const head = table(config.tied ? EMBEDDING : LM_HEAD);
  const embedding = config.tied ? head : table(EMBEDDING);
  return {
    config,
    shape,
    shapeJson: JSON.stringify(shape),
    weights,
    constants,
    state,
    cache,
    frequencies,
    layers,
    embedding,
  };
}
