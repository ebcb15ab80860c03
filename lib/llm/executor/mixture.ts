/** A mixture of experts, in two halves: the host has to see the routing before it can group tokens by expert. */
import { add, div, indexSelect, mul, softmax, sum, topk } from "../../ops/index.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Mixture } from "../spec/spec.js";
import { sigmoidGated } from "./attention.js";
import type { Parameters } from "./parameters.js";

/** Gives each token's experts and their shares of its result, both `[tokens, active]`. */
export function route(
  block: Mixture,
  weights: Parameters,
  x: Tensor,
): [experts: Tensor<"int32">, shares: Tensor] {
  const probabilities = softmax(weights.project(x, block.router).to("float32"), -1);
  const { values, indices } = topk(probabilities, block.active);
  return [indices.to("int32"), block.renormalizes ? div(values, sum(values, -1, { keepDim: true })) : values];
}

/** Runs each expert once, on all the tokens that chose it. `choices` are the experts that `route` gave. */
export function runExperts(
  block: Mixture,
  weights: Parameters,
  x: Tensor,
  choices: Int32Array,
  shares: Tensor,
): Tensor {
  const { experts, active, shared } = block;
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
  const total = sum(mul(results, shares.unsqueeze(2)), 1);
  if (!shared) return total;
  return add(total, sigmoidGated(weights.mlp(x, shared.mlp), weights.project(x, shared.gate)));
}
