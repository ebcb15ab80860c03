/** Which models the megakernel can run. The general executor runs the others by itself. */
import { isDeepStrictEqual } from "node:util";
import { QuantizedMatrix } from "../../ops/quantized/matrix.js";
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import { DTYPES, type DType } from "../../runtime/tensor/dtype.js";
import type { GeneralExecutor } from "../executor/general.js";
import { expertMatrices } from "../executor/joined.js";
import {
  allLayers,
  parametersOf,
  type Attention,
  type Layer,
  type Mlp,
  type ModelSpec,
} from "../spec/spec.js";
import type { WeightSource } from "../spec/weights.js";
import { attentionShape, deltaShape, GROUP_ROWS, kernelShape, mixtureShape } from "./shape.js";

const CONVOLUTION_TAPS = 4;
const WARP_SIZE = 32;
/** As in cuda/megakernel/megakernel.h. */
const [MAX_EXPERTS, EXPERT_COLUMNS] = [256, 128];

/** A head is padded to 64, 128 or 256 and spread over a warp. All of a lane's values are rotated, or none. */
function rotatesWholeLanes({ headSize, rope }: Attention): boolean {
  const laneValues = Math.max(64, 2 ** Math.ceil(Math.log2(headSize))) / WARP_SIZE;
  return (rope?.frequencies.length ?? 0) % laneValues === 0;
}

/** Whether the kernel has every step of the model's forward pass, at these sizes. */
export function fitsMegakernel(spec: ModelSpec): boolean {
  const layers = allLayers(spec);
  if (!layers.some(({ mixer }) => mixer.body.kind === "attention")) return false;
  const shape = kernelShape(spec, "bfloat16", false);
  const isLike = (mlp: Mlp, width: number) =>
    mlp.width === width && mlp.activation === (shape.usesGelu ? "geluTanh" : "silu");
  const bodyFits = (body: Layer[keyof Layer]["body"]) => {
    switch (body.kind) {
      case "attention":
        return (
          isDeepStrictEqual(attentionShape(body, spec.epsilon), shape.attention) &&
          rotatesWholeLanes(body) &&
          !body.cachesInt8
        );
      case "delta":
        return (
          isDeepStrictEqual(deltaShape(body, spec.epsilon), shape.delta) &&
          [body.keySize, body.valueSize].every((size) => size === MEGAKERNEL.deltaHeadSize) &&
          body.taps === CONVOLUTION_TAPS
        );
      case "mlp":
        return shape.mixture.experts === 0 && isLike(body, shape.mlp);
      case "mixture": {
        const { experts, active, width } = shape.mixture;
        const mlps = body.shared ? [...body.experts, body.shared.mlp] : body.experts;
        return (
          isDeepStrictEqual(mixtureShape(body), shape.mixture) &&
          experts <= MAX_EXPERTS &&
          active < WARP_SIZE &&
          width % EXPERT_COLUMNS === 0 &&
          mlps.every((mlp) => isLike(mlp, width) && !mlp.up.bias)
        );
      }
    }
  };
  return (
    spec.layers.length <= MEGAKERNEL.maxLayers &&
    spec.vocabulary <= MEGAKERNEL.maxVocabulary &&
    shape.attention.headSize <= MEGAKERNEL.maxHeadSize &&
    [shape.hidden, shape.mlp, shape.attention.headSize].every((size) => size % GROUP_ROWS === 0) &&
    !spec.softCap &&
    layers
      .flatMap(({ mixer, feedForward }) => [mixer, feedForward])
      .every(({ body, normAfter }) => bodyFits(body) && Boolean(normAfter) === shape.normsResults)
  );
}

/** Whether none of the tensors in a part of a spec is quantised. */
export const isPlain = (part: object, { tensors }: WeightSource): boolean =>
  [...parametersOf(part)].every(({ name }) => DTYPES.has(tensors.get(name)!.format as DType));

/** GGUF files reorder the heads that DeltaNet's output projection reads. The kernel follows no other order of columns. */
async function followsOrder({ order }: QuantizedMatrix, isDeltaOutput: boolean): Promise<boolean> {
  if (!order || !isDeltaOutput) return !order;
  const size = MEGAKERNEL.deltaHeadSize;
  const columns = await order.readInto(new Int32Array(order.numel));
  return columns.every((column, at) => (at % size ? column === columns[at - 1]! + 1 : column % size === 0));
}

/** Whether the kernel can read the weights as this executor stores them. */
export async function readsWeightsOf({ spec, weights }: GeneralExecutor): Promise<boolean> {
  const stacks = spec.layers.flatMap(({ feedForward: { body } }) =>
    body.kind === "mixture" ? expertMatrices(body) : [],
  );
  if (!stacks.every((stack) => weights.areJoined(stack))) return false;
  const deltaOutputs = spec.layers.map(({ mixer: { body } }) => body.kind === "delta" && body.output.weight);
  for (const parameter of parametersOf(spec)) {
    const matrix = weights.matrix(parameter);
    if (matrix instanceof QuantizedMatrix && !(await followsOrder(matrix, deltaOutputs.includes(parameter))))
      return false;
  }
  return true;
}
