/** Where each tensor of a checkpoint goes on the device. cuda/megakernel/megakernel.h describes the result. */
import { HEAD_SIZES, type ModelConfig } from "./config.js";
import {
  attentionMixer,
  deltaMixer,
  roundUp,
  spread,
  type ConstantSource,
  type MatrixSource,
  type Source,
} from "./mixers.js";

export const LM_HEAD = "lm_head.weight";
export const EMBEDDING = "embed_tokens.weight";
/** The name prefix of the multi-token prediction (MTP) head's tensors. The code calls that head the predictor. */
export const PREDICTOR = "mtp.";

/** A range of elements in one of the model's flat device buffers. */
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
  /** Values that are computed from the config instead of read from the checkpoint. */
  readonly values?: readonly number[];
}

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
      // The kernels skip the queries' 1/sqrt(keySize) scale, which keeps a head's output from underflowing float16. The
      // RMSNorm that follows cancels the scale, provided that its epsilon is scaled to match.
      norm: { size: delta.valueSize, epsilon: epsilon * delta.keySize },
    },
  };
}

export type Layout = ReturnType<typeof layOut>;

/** Regions are added in the order that a decode step uses them. */
export function layOut(config: ModelConfig, context: number, withPredictor = false) {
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

  const addFrequencies = () =>
    constants.add(shape.attention.headSize / 2, { sources: [], values: config.attention.frequencies });
  const addLayer = (prefix: string, isDelta: boolean) => {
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
  };
  const addPredictor = () => {
    // The checkpoint's `fc` acts on the token embedding and the hidden state concatenated. Each half is a matrix here.
    const join = (name: string, half: number) => ({
      norm: norm(`${PREDICTOR}pre_fc_norm_${name}.weight`),
      matrix: matrix(PREDICTOR, shape.hidden, shape.hidden, [
        {
          name: "fc.weight",
          shape: [config.hidden, 2 * config.hidden],
          columns: (index) => (Math.floor(index / config.hidden) === half ? index % config.hidden : -1),
        },
      ]),
    });
    return {
      frequencies: addFrequencies(),
      token: join("embedding", 0),
      hidden: join("hidden", 1),
      layer: addLayer(`${PREDICTOR}layers.0.`, false),
      lastNorm: norm(`${PREDICTOR}norm.weight`),
    };
  };

  const frequencies = addFrequencies();
  const layers = config.isDelta.map((isDelta, index) => addLayer(`layers.${index}.`, isDelta));
  const lastNorm = norm("norm.weight");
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
    lastNorm,
    head,
    embedding,
    predictor: withPredictor ? addPredictor() : undefined,
  };
}
