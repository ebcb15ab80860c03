/** Writes the stage table of cuda/megakernel/table.h, which points the decode kernel at an executor's tensors. */
import { QuantizedMatrix } from "../../ops/quantized/matrix.js";
import { ATTENTION, WEIGHT_FORMATS } from "../../runtime/native/kernel-constants.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { GeneralExecutor } from "../executor/general.js";
import type { Layer, Parameter, Projection, Rope } from "../spec/spec.js";
import type { Weight } from "../spec/weights.js";

const [ENTRY_BYTES, STAGE_MATRICES] = [256, 4];

interface Matrix {
  readonly weight: Weight;
  readonly bias?: Tensor;
}

/** As `StageEntry`, with the spec's parameters in place of most addresses. */
interface Stage {
  readonly matrices: readonly Matrix[];
  readonly norm?: Parameter;
  readonly resultNorm?: Parameter;
  readonly memory?: Tensor;
  readonly tap?: Tensor;
  readonly convolution?: Parameter;
  readonly logRate?: Parameter;
  readonly stepBias?: Parameter;
  readonly queryNorm?: Parameter;
  readonly keyNorm?: Parameter;
  readonly rope?: Rope;
  readonly window?: number;
}

type Model = Pick<GeneralExecutor, "spec" | "weights" | "memory" | "device">;

const matricesOf = ({ weights }: Model, ...projections: Projection[]): Matrix[] =>
  projections.map(({ weight, bias }) => ({
    weight: weights.matrix(weight),
    bias: bias && weights.get(bias),
  }));

function feedForwardStages(
  model: Model,
  { body, norm, normAfter: resultNorm }: Layer["feedForward"],
): Stage[] {
  if (body.kind === "mlp") {
    return [
      { matrices: matricesOf(model, body.gate, body.up), norm },
      { matrices: matricesOf(model, body.down), resultNorm },
    ];
  }
  const { router, experts, shared } = body;
  const ofExperts = (...names: ("gate" | "up" | "down")[]) => [
    ...names.map((name) => ({ weight: model.weights.joined(experts.map((expert) => expert[name].weight)) })),
    ...(shared ? matricesOf(model, ...names.map((name) => shared.mlp[name])) : []),
  ];
  return [
    { matrices: matricesOf(model, router, ...(shared ? [shared.gate] : [])), norm },
    { matrices: ofExperts("gate", "up"), norm },
    { matrices: ofExperts("down"), resultNorm },
  ];
}

function layerStages(model: Model, { mixer, feedForward }: Layer, index: number): Stage[] {
  const memory = model.memory[index]![0];
  const { body, norm } = mixer;
  const output = { matrices: matricesOf(model, body.output), resultNorm: mixer.normAfter, memory };
  const mlp = feedForwardStages(model, feedForward);
  if (body.kind === "delta") {
    const { convolution, logRate, stepBias } = body;
    const matrices = matricesOf(model, body.input, body.gate, body.beta, body.step);
    return [
      { matrices, norm, memory, convolution, logRate, stepBias },
      { ...output, norm: body.norm },
      ...mlp,
    ];
  }
  const { norms, rope, window = ATTENTION.unlimited } = body;
  return [
    { matrices: matricesOf(model, body.query, body.key, body.value), norm },
    { ...output, queryNorm: norms?.query, keyNorm: norms?.key, rope, window },
    ...mlp,
  ];
}

/** The stages of the model, and then those of its MTP head if it has one. */
function stagesOf(model: Model, taps: ReadonlyMap<number, Tensor>): Stage[][] {
  const { layers, head, embedding, norm, predictor, hidden } = model.spec;
  const ends = matricesOf(model, { weight: head }, { weight: embedding });
  const tapped = layers.flatMap((layer, index) => {
    const stages = layerStages(model, layer, index);
    return stages.with(-1, { ...stages.at(-1)!, tap: taps.get(index) });
  });
  const own = [...tapped, { matrices: ends, norm }];
  if (!predictor) return [own];
  // Each half of the matrix that joins the head's two inputs is a stage of its own.
  const joins = [predictor.embeddingNorm, predictor.hiddenNorm].map((norm, half) => {
    const weight = (model.weights.matrix(predictor.join) as Tensor).slice(
      1,
      half * hidden,
      (half + 1) * hidden,
    );
    return { matrices: [{ weight }], norm };
  });
  const layer = layerStages(model, predictor.layer, layers.length);
  return [own, [...joins, ...layer, { matrices: ends, norm: predictor.norm }]];
}

/** Writes the fields of C structs, one after another. */
class FieldWriter {
  constructor(
    private readonly view: DataView,
    private offset: number,
  ) {}

  pointers(...tensors: (Tensor | undefined)[]): void {
    for (const tensor of tensors) this.view.setBigUint64(this.#take(8), BigInt(tensor?.address ?? 0), true);
  }

  ints(...values: number[]): void {
    for (const value of values) this.view.setInt32(this.#take(4), value, true);
  }

  float(value: number): void {
    this.view.setFloat32(this.#take(4), value, true);
  }

  #take(bytes: number): number {
    return (this.offset += bytes) - bytes;
  }
}

function writeWeights(fields: FieldWriter, { weight, bias }: Partial<Matrix> = {}): void {
  const quantized = weight instanceof QuantizedMatrix ? weight : undefined;
  const data = quantized?.bytes ?? (weight as Tensor | undefined);
  fields.pointers(data, bias, quantized?.order);
  if (!weight || !data) return fields.ints(0, 0, 0, 0);
  const [rows, columns] = weight.shape as [number, number];
  const format = WEIGHT_FORMATS[quantized?.format ?? (data.dtype as "float16")];
  fields.ints(data.strides[0]! * data.layout.dtype.bytes, rows, format, quantized?.groupSize ?? columns);
}

/**
 * Gives the model's table, and then that of its MTP head if it has one. Each tensor that is made here goes through
 * `own`, which must keep it for as long as the tables are used. `taps` says where to leave the results of some layers.
 */
export function stageTables(
  model: Model,
  taps: ReadonlyMap<number, Tensor>,
  own: (tensor: Tensor) => Tensor,
): Tensor[] {
  const { weights, device } = model;
  const uploaded = new Map<Rope, Tensor>();
  const frequenciesOf = (rope: Rope) => {
    if (!uploaded.has(rope))
      uploaded.set(rope, own(Tensor.from(Float32Array.from(rope.frequencies), { device })));
    return uploaded.get(rope);
  };
  const constants = (...parameters: (Parameter | undefined)[]) =>
    parameters.map((parameter) => parameter && weights.get(parameter));

  return stagesOf(model, taps).map((stages) => {
    const table = new Uint8Array(stages.length * ENTRY_BYTES);
    for (const [index, { matrices, rope, ...stage }] of stages.entries()) {
      const fields = new FieldWriter(new DataView(table.buffer), index * ENTRY_BYTES);
      for (let i = 0; i < STAGE_MATRICES; i++) writeWeights(fields, matrices[i]);
      fields.pointers(...constants(stage.norm, stage.resultNorm), stage.memory, stage.tap);
      fields.pointers(...constants(stage.convolution, stage.logRate, stage.stepBias));
      fields.pointers(...constants(stage.queryNorm, stage.keyNorm), rope && frequenciesOf(rope));
      fields.ints(rope?.frequencies.length ?? 0);
      fields.float(rope?.scale ?? 1);
      fields.ints(stage.window ?? 0);
    }
    return own(Tensor.from(table, { device }));
  });
}
