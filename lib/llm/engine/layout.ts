/** Where each tensor of a checkpoint goes on the device. cuda/megakernel/megakernel.h describes the result. */
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import type { Attention, DeltaNet, Layer, Mlp, ModelSpec, Parameter, PredictionHead } from "../spec/spec.js";
import {
  attentionMixers,
  deltaMixers,
  normSource,
  roundUp,
  spread,
  type ConstantSource,
  type MatrixSource,
} from "./mixers.js";

const HEAD_SIZES = [64, 128, 256];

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

/** One block of each kind. In a model that fits the megakernel, the others of that kind have the same sizes. */
function samplesOf({ layers, predictor }: ModelSpec) {
  const mixers = [...layers, ...(predictor ? [predictor.layer] : [])].map(({ mixer }) => mixer.body);
  return {
    attention: mixers.find((body) => body.kind === "attention") as Attention,
    delta: mixers.find((body): body is DeltaNet => body.kind === "delta"),
    mlp: layers[0]!.feedForward.body as Mlp,
  };
}

const NO_DELTA = {
  keyHeads: 0,
  valueHeads: 0,
  keySize: MEGAKERNEL.deltaHeadSize,
  valueSize: MEGAKERNEL.deltaHeadSize,
};

/** The model as the kernels see it. */
function kernelShape(spec: ModelSpec) {
  const { epsilon, context } = spec;
  const { attention, delta = NO_DELTA, mlp } = samplesOf(spec);
  return {
    isDelta: spec.layers.map(({ mixer }) => mixer.body.kind === "delta"),
    hidden: roundUp(spec.hidden, 64),
    mlp: roundUp(mlp.width, 64),
    vocabulary: spec.vocabulary,
    norm: { size: spec.hidden, epsilon },
    attention: {
      queryHeads: attention.queryHeads,
      kvHeads: attention.kvHeads,
      headSize: HEAD_SIZES.find((size) => size >= attention.headSize)!,
      context,
      norm: { size: attention.norms ? attention.headSize : 0, epsilon },
      scale: attention.scale * attention.rope!.scale ** 2,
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

/**
 * The spec must fit the megakernel. Regions are added in the order that a decode step uses them. The code calls the
 * multi-token prediction (MTP) head the predictor.
 */
export function layOut(spec: ModelSpec, withPredictor = false) {
  const shape = kernelShape(spec);
  const weights = new Arena<Omit<Matrix, keyof Region>>();
  const constants = new Arena<Omit<Constants, keyof Region>>();
  const [state, cache] = [new Arena<object>(), new Arena<object>()];
  const matrix = (rows: number, columns: number, sources: readonly MatrixSource[]): Matrix =>
    weights.add(rows * columns, { rows, columns, sources });
  const norm = (parameter: Parameter): Constants =>
    constants.add(shape.hidden, { sources: [normSource(parameter)] });

  const samples = samplesOf(spec);
  const attentionMixer = attentionMixers(samples.attention, shape.attention.headSize, spec.context);
  const deltaMixer = samples.delta && deltaMixers(samples.delta);
  const [gateRows, upRows] = [spread(1, 2, 0), spread(1, 2, 1)];

  const addFrequencies = () =>
    constants.add(shape.attention.headSize / 2, { sources: [], values: samples.attention.rope!.frequencies });
  const addLayer = ({ mixer: { norm: inputNorm, body }, feedForward }: Layer) => {
    const isDelta = body.kind === "delta";
    const mixer = isDelta ? deltaMixer!(body) : attentionMixer(body);
    const { gate, up, down } = feedForward.body as Mlp;
    return {
      isDelta,
      inputNorm: norm(inputNorm),
      input: matrix(mixer.rows, shape.hidden, mixer.input),
      constants: mixer.constants.map(([length, sources]) => constants.add(length, { sources })),
      memory: (isDelta ? state : cache).add(mixer.memory, {}),
      output: matrix(shape.hidden, mixer.width, [mixer.output]),
      mlpNorm: norm(feedForward.norm),
      up: matrix(2 * shape.mlp, shape.hidden, [
        { ...gate.weight, rows: gateRows },
        { ...up.weight, rows: upRows },
      ]),
      down: matrix(shape.hidden, shape.mlp, [down.weight]),
    };
  };
  const addPredictor = (head: PredictionHead) => {
    // Each half of the matrix that joins the head's two inputs is a matrix of its own here.
    const join = (inputNorm: Parameter, half: number) => ({
      norm: norm(inputNorm),
      matrix: matrix(shape.hidden, shape.hidden, [
        {
          ...head.join,
          columns: (index) => (Math.floor(index / spec.hidden) === half ? index % spec.hidden : -1),
        },
      ]),
    });
    return {
      frequencies: addFrequencies(),
      token: join(head.embeddingNorm, 0),
      hidden: join(head.hiddenNorm, 1),
      layer: addLayer(head.layer),
      lastNorm: norm(head.norm),
    };
  };

  const frequencies = addFrequencies();
  const layers = spec.layers.map(addLayer);
  const lastNorm = norm(spec.norm);
  const table = (parameter: Parameter) => matrix(roundUp(spec.vocabulary, 8), shape.hidden, [parameter]);
  const head = table(spec.head);
  const embedding = spec.head === spec.embedding ? head : table(spec.embedding);
  return {
    spec,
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
    predictor: withPredictor ? addPredictor(spec.predictor!) : undefined,
  };
}
