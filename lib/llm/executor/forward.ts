/** The forward pass of any spec through the ops. It is the same on the CPU, on a GPU, and in a graph's capture. */
import { add, div, fuse, indexSelect, mul, tanh } from "../../ops/index.js";
import { keep, scope } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Block, Layer, Mixture, ModelSpec, Projection } from "../spec/spec.js";
import { attend, cacheKeysAndValues } from "./attention.js";
import type { Batch } from "./batch.js";
import { mixDelta } from "./delta-net.js";
import { route, runExperts } from "./mixture.js";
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
  const needsResult =
    sizes.outputs > 0 || spec.predictor || "afterLayer" in observer || "onAttention" in observer;
  // The residual stream: float32 `[tokens, hidden]`.
  using x = keep(scope(() => embed(model, batch.tokens)));
  for (const [index, { mixer, feedForward }] of spec.layers.entries()) {
    if (index === spec.layers.length - 1 && !needsResult) {
      remember(weights, mixer, memory[index]!, batch, x);
      break;
    }
    addBlock(model, mixer, x, mixer.body.output, (input) =>
      mix(weights, mixer, memory[index]!, batch, input),
    );
    const { body } = feedForward;
    if (body.kind === "mlp")
      addBlock(model, feedForward, x, body.down, (input) => weights.activate(input, body));
    else yield* addMixture(model, { ...feedForward, body }, x);
    if (observer.afterLayer) scope(() => observer.afterLayer!(index, x, batch));
    yield;
  }
  if (spec.predictor) scope(() => fillPredictor(model, batch, weights.norm(x, spec.norm), batch.nextTokens));
  return keep(logitsOf(model, batch, x));
}

function embed({ spec, weights }: Model, ids: Tensor): Tensor {
  const rows = weights.embed(ids, spec.embedding);
  return spec.embeddingScale ? mul(rows, spec.embeddingScale, { out: rows }) : rows;
}

/** Adds a block's result to the residual stream `x`. `inner` is all of the block before its `output` projection. */
function addBlock(
  { weights, allReduce }: Model,
  { norm, normAfter }: Block<unknown>,
  x: Tensor,
  output: Projection,
  inner: (input: Tensor) => Tensor,
): void {
  scope(() => {
    const hidden = inner(weights.norm(x, norm));
    if (!normAfter && !allReduce) return weights.addProjection(x, hidden, output);
    const result = weights.projectToFloats(hidden, output);
    allReduce?.(result);
    add(x, normAfter ? weights.norm(result, normAfter, "float32") : result, { out: x });
  });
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

function* addMixture({ weights, allReduce }: Model, { norm, body }: Block<Mixture>, x: Tensor) {
  using input = keep(weights.norm(x, norm));
  const [experts, routed] = route(body, weights, input);
  using shares = keep(routed);
  const choices = new Int32Array(experts.numel);
  yield experts.readInto(choices);
  const result = runExperts(body, weights, input, choices, shares).to("float32");
  allReduce?.(result);
  add(x, result, { out: x });
}

/**
 * Fills the MTP head's KV cache from the model's normed final `states` and the tokens after them. The head has one
 * layer, so its keys and values need no attention.
 */
export function fillPredictor(model: Model, batch: Batch, states: Tensor, nextTokens: Tensor): void {
  const { spec, weights, memory } = model;
  const { embeddingNorm, hiddenNorm, join, layer } = spec.predictor!;
  const both = Tensor.empty([states.shape[0]!, 2, spec.hidden], weights.placement);
  scope(() => void both.select(1, 0).copyFrom(weights.norm(embed(model, nextTokens), embeddingNorm)));
  scope(() => void both.select(1, 1).copyFrom(weights.norm(states, hiddenNorm)));
  const x = weights.projectToFloats(both.reshape([-1, 2 * spec.hidden]), { weight: join });
  remember(weights, layer.mixer, memory.at(-1)!, batch, x);
}

function logitsOf({ spec, weights }: Model, batch: Batch, x: Tensor): Tensor {
  const { outputs, rows, longest } = batch.sizes;
  if (outputs === 0) return Tensor.empty([0, spec.vocabulary], { device: x.device });
  const wanted = longest === 1 && outputs === rows ? x : indexSelect(x, 0, batch.outputRows);
  const logits = weights.projectToFloats(weights.norm(wanted, spec.norm), { weight: spec.head });
  return spec.softCap ? softCapped(logits, spec.softCap, { out: logits }) : logits;
}
