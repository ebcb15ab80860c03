/** A mixture of experts. A GPU groups the tokens by expert itself, if it can. Otherwise the host reads the routing. */
import { add, div, indexSelect, mul, softmax, sum, topk } from "../../ops/index.js";
import { addExperts, canGroup, type Experts } from "../../ops/matmul/experts.js";
import { keep, scope } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Block, Mixture } from "../spec/spec.js";
import type { Weight } from "../spec/weights.js";
import { sigmoidGated } from "./attention.js";
import { expertMatrices } from "./joined.js";
import type { Parameters } from "./parameters.js";

/** New views of the experts' joined matrices, if `addExperts` can run them. */
function stackedExperts(block: Mixture, weights: Parameters): Experts | undefined {
  const { experts, active, renormalizes } = block;
  const matrices = expertMatrices(block);
  const hasBiases = experts.some(({ gate, up, down }) => gate.bias ?? up.bias ?? down.bias);
  if (hasBiases || !matrices.every((parameters) => weights.areJoined(parameters))) return undefined;
  const [gate, up, down] = matrices.map((parameters) => weights.joined(parameters)) as [
    Weight,
    Weight,
    Weight,
  ];
  const { activation } = experts[0]!;
  const stacked = { count: experts.length, gate, up, down, activation, active, renormalizes };
  return canGroup(stacked) ? stacked : undefined;
}

/** Whether `addMixture` never waits for the device, so that a graph can capture it. */
export const routesOnDevice = (block: Mixture, weights: Parameters): boolean =>
  scope(() => stackedExperts(block, weights) !== undefined);

/** Adds the block's result to the residual stream `x`. What it yields must be awaited. */
export function* addMixture(
  x: Tensor,
  { norm, body }: Block<Mixture>,
  weights: Parameters,
  allReduce?: (partial: Tensor) => void,
): Generator<Promise<unknown>, void, void> {
  using input = keep(weights.norm(x, norm));
  using logits = keep(weights.projectToFloats(input, body.router));
  using total = keep(allReduce ? Tensor.zeros(x.shape, { device: x.device }) : x.slice(0));
  const stacked = stackedExperts(body, weights);
  if (stacked) addExperts(total, input, logits, stacked);
  else yield* addExpertsInTurn(total, input, logits, body, weights);
  if (body.shared) {
    const { mlp, gate } = body.shared;
    add(total, sigmoidGated(weights.mlp(input, mlp), weights.project(input, gate)), { out: total });
  }
  if (!allReduce) return;
  allReduce(total);
  add(x, total, { out: x });
}

/** As `addExperts`, but runs one expert after another, each on all the tokens that chose it. */
function* addExpertsInTurn(total: Tensor, x: Tensor, logits: Tensor, block: Mixture, weights: Parameters) {
  const { experts, active, renormalizes } = block;
  const { values, indices } = topk(softmax(logits, -1), active);
  using shares = keep(renormalizes ? div(values, sum(values, -1, { keepDim: true })) : values);
  const choices = new Int32Array(indices.numel);
  yield indices.to("int32").readInto(choices);

  const upload = (values: Int32Array) => Tensor.from(values, { device: x.device });
  const order = choices.map((_, choice) => choice).sort((a, b) => choices[a]! - choices[b]! || a - b);
  const places = new Int32Array(order.length);
  order.forEach((choice, place) => (places[choice] = place));

  const rows = indexSelect(x, 0, upload(order.map((choice) => Math.floor(choice / active))));
  for (let start = 0, end = 0; start < order.length; start = end) {
    const expert = choices[order[start]!]!;
    while (end < order.length && choices[order[end]!] === expert) end++;
    using own = rows.slice(0, start, end);
    weights.mlp(own, experts[expert]!, own);
  }
  const results = indexSelect(rows, 0, upload(places)).reshape([x.shape[0]!, active, -1]);
  add(total, sum(mul(results, shares.unsqueeze(2)), 1), { out: total });
}
