/** A mixture of experts on a GPU. The host never sees the routing, so a CUDA graph can replay it. */
import { scope } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { builtinOp } from "../common/builtin-op.js";
import { BAND_ROWS } from "../quantized/bands.js";
import { packedArguments, QuantizedMatrix } from "../quantized/matrix.js";
import { codeOf, type Activation } from "./linear.js";
import { sharesFormat } from "./slabs.js";

type Weight = Tensor | QuantizedMatrix;

/** Gated MLPs. Each matrix has the rows of every expert in turn. */
export interface Experts {
  readonly count: number;
  readonly gate: Weight;
  readonly up: Weight;
  readonly down: Weight;
  readonly activation: Activation;
  /** How many of them each token goes through. */
  readonly active: number;
  /** Whether the chosen experts' probabilities are scaled to sum to 1. */
  readonly renormalizes: boolean;
}

const ALIGNED = { type: "tensor", align: 16 } as const;
const output = (name: string) => ({ name, ...ALIGNED, role: "inout" as const });
const input = (name: string) => ({ name, ...ALIGNED });
const integer = (name: string) => ({ name, type: "int" as const });

const route = builtinOp("route_to_experts", [
  ...["rows", "shares", "places", "runs"].map(output),
  input("x"),
  { ...input("logits"), dtype: "float32" },
  integer("runRows"),
  { name: "renormalizes", type: "bool" },
]);
const multiply = builtinOp("grouped_linear", [
  output("out"),
  ...["rows", "runs"].map(input),
  ...["runRows", "experts", "activation"].map(integer),
  input("weight"),
  { ...input("gate"), optional: true },
  ...["format", "groupSize"].map(integer),
]);
const combine = builtinOp("combine_experts", [
  { ...output("total"), dtype: "float32" },
  ...["rows", "shares", "places"].map(input),
]);

/** Whether `addExperts` takes these matrices, with activations of the same dtype as any that are plain. */
export function canGroup({ count, gate, up, down }: Experts): boolean {
  const suits = (weight: Weight) =>
    weight.shape[0] % (count * BAND_ROWS) === 0 &&
    (weight instanceof QuantizedMatrix ? !weight.order : weight.layout.dtype.bytes === 2);
  const isPlain = gate instanceof Tensor && up instanceof Tensor;
  return up.device !== "cpu" && [gate, up, down].every(suits) && (isPlain || sharesFormat(up, gate));
}

/** The rows of a tile in the grouped product: enough for most experts' tokens, if they are spread evenly. */
const runRowsFor = (mean: number) => [16, 32, 64].find((rows) => rows >= mean + 2 * Math.sqrt(mean)) ?? 128;

/**
 * Sends each row of the 16-bit `x` through the experts with its highest float32 `logits`, and adds their results,
 * weighted by the logits' softmax, to its row of the float32 `total`.
 */
export function addExperts(total: Tensor, x: Tensor, logits: Tensor, experts: Experts): void {
  const { count, gate, up, down, activation, active, renormalizes } = experts;
  const [{ dtype, device }, [tokens, hidden]] = [x, x.shape as [number, number]];
  const choices = tokens * active;
  const runRows = runRowsFor(choices / count);
  const mostRuns = Math.min(choices, count + Math.floor(choices / runRows));
  scope(() => {
    const rows = Tensor.empty([choices, hidden], { dtype, device });
    const inner = Tensor.empty([choices, down.shape[1]], { dtype, device });
    const shares = Tensor.empty([tokens, active], { device });
    const places = Tensor.empty([tokens, active], { dtype: "int32", device });
    const runs = Tensor.empty([mostRuns, 3], { dtype: "int32", device });
    const project = (out: Tensor, source: Tensor, weight: Weight, gating?: Weight) => {
      const [data, format, groupSize] = packedArguments(weight);
      const code = codeOf(gating && activation);
      multiply(out, source, runs, runRows, count, code, data, packedArguments(gating)[0], format, groupSize);
    };
    route(rows, shares, places, runs, x, logits, runRows, renormalizes);
    project(inner, rows, up, gate);
    project(rows, inner, down);
    combine(total, rows, shares, places);
  });
}
