/** The forward pass of any spec through the ops. It is the same on the CPU, on a GPU, and in a graph's capture. */
import { add, div, fuse, indexSelect, mul, tanh } from "../../ops/index.js";
import { keep, scope } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Block, Layer, ModelSpec, Projection } from "../spec/spec.js";
import { attend, cacheKeysAndValues } from "./attention.js";
import type { Batch } from "./batch.js";
import { mixDelta } from "./delta-net.js";
import { addMixture } from "./mixture.js";
import type { Parameters } from "./parameters.js";

export interface Model {
  readonly spec: ModelSpec;
  readonly weights: Parameters;
  /** Each layer's pages or slots, along the first dimension of its tensors. An MTP head's come last. */
  readonly memory: readonly (readonly Tensor[])[];
  /**
   * For tensor parallelism: sums a block's partial result over all ranks, in place, before the residual is added.
   * `partial` is float32 `[tokens, hidden]`. It only enqueues work on the current stream, which a graph may capture.
   */
  readonly allReduce?: ((partial: Tensor) => void) | undefined;
}

/** Yields between layers, so that the CPU can let the event loop turn. What it yields must be awaited. */
export type Pass = Generator<Promise<unknown> | void, Tensor, void>;

const softCapped = fuse((x, cap) => mul(tanh(div(x, cap)), cap));

/** Gives the float32 logits of the batch's output rows. Each part of it must run in a scope. */
export function* forward(model: Model, batch: Batch): Pass {
  const { spec, weights, memory } = model;
  const { observer, sizes } = batch;
  // Unless something reads its result for every row, the last layer finishes only the rows that get logits.
  const narrowsAt =
    spec.predictor || observer.afterLayer || observer.onAttention ? -1 : spec.layers.length - 1;
  // The residual stream: float32 `[tokens, hidden]`.
  let x = batch.once("residual", () => scope(() => embed(model, batch.tokens)));
  for (const [index, { mixer, feedForward }] of spec.layers.entries()) {
    if (index === narrowsAt && sizes.outputs === 0) {
      remember(weights, mixer, memory[index]!, batch, x);
      break;
    }
    scope(() => {
      let mixed = mix(weights, mixer, memory[index]!, batch, weights.norm(x, mixer.norm));
      if (index === narrowsAt) {
        mixed = outputsOf(batch, mixed);
        x = batch.once("narrowed", () => outputsOf(batch, x));
      }
      addResult(model, x, mixed, mixer.body.output, mixer);
    });
    const { norm, body } = feedForward;
    if (body.kind === "mlp")
      scope(() => addResult(model, x, weights.activate(weights.norm(x, norm), body), body.down, feedForward));
    else yield* addMixture(x, { ...feedForward, body }, weights, model.allReduce);
    if (observer.afterLayer) scope(() => observer.afterLayer!(index, x, batch));
    yield;
  }
  if (spec.predictor) scope(() => fillPredictor(model, batch, weights.norm(x, spec.norm), batch.nextTokens));
  if (observer.result) return keep(observer.result(batch).slice(0));
  if (sizes.outputs === 0) return keep(Tensor.empty([0, spec.vocabulary], { device: x.device }));
  return keep(logitsOf(model, narrowsAt < 0 ? outputsOf(batch, x) : x));
}

/** Those of the `rows` that get logits. */
function outputsOf({ sizes, outputRows }: Batch, rows: Tensor): Tensor {
  return sizes.longest === 1 && sizes.outputs === sizes.rows ? rows : indexSelect(rows, 0, outputRows);
}

function embed({ spec, weights }: Model, ids: Tensor): Tensor {
  const rows = weights.embed(ids, spec.embedding);
  return spec.embeddingScale ? mul(rows, spec.embeddingScale, { out: rows }) : rows;
}

/** Ends a block: adds the `output` projection of `hidden` to the residual stream `x`. */
function addResult(
  { weights, allReduce }: Model,
  x: Tensor,
  hidden: Tensor,
  output: Projection,
  { normAfter }: Block<unknown>,
): void {
  if (!normAfter && !allReduce) return weights.addProjection(x, hidden, output);
  const result = weights.projectToFloats(hidden, output);
  allReduce?.(result);
  add(x, normAfter ? weights.normInto(result, result, normAfter) : result, { out: x });
}

function mix(
  weights: Parameters,
  { body }: Layer["mixer"],
  memory: readonly Tensor[],
  batch: Batch,
  input: Tensor,
): Tensor {
  return body.kind === "attention"
    ? attend(body, weights, memory, batch, input)
    : mixDelta(body, weights, memory, batch, input);
}

/** Brings a mixer's pages or slots up to date, where nothing reads its result. */
function remember(
  weights: Parameters,
  mixer: Layer["mixer"],
  memory: readonly Tensor[],
  batch: Batch,
  x: Tensor,
): void {
  const input = weights.norm(x, mixer.norm);
  if (mixer.body.kind === "attention") cacheKeysAndValues(mixer.body, weights, memory, batch, input);
  else mix(weights, mixer, memory, batch, input);
}

/**
 * Fills the MTP head's KV cache from the model's normed final `states` and the tokens after them. The head has one
 * layer, so its keys and values need no attention.
 */
export function fillPredictor(model: Model, batch: Batch, states: Tensor, nextTokens: Tensor): void {
  const { spec, weights, memory } = model;
  const { embeddingNorm, hiddenNorm, join, layer } = spec.predictor!;
  const both = Tensor.empty([states.shape[0]!, 2, spec.hidden], weights.placement);
  scope(() => void weights.normInto(both.select(1, 0), embed(model, nextTokens), embeddingNorm));
  weights.normInto(both.select(1, 1), states, hiddenNorm);
  const x = weights.projectToFloats(both.reshape([-1, 2 * spec.hidden]), { weight: join });
  remember(weights, layer.mixer, memory.at(-1)!, batch, x);
}

function logitsOf({ spec, weights }: Model, x: Tensor): Tensor {
  const logits = weights.projectToFloats(weights.norm(x, spec.norm), { weight: spec.head });
  return spec.softCap ? softCapped(logits, spec.softCap, { out: logits }) : logits;
}
