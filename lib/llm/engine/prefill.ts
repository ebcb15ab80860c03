/** Prefill: runs a chunk of prompt tokens through the layers at once, to fill the KV cache and the DeltaNet state. */
import type { RunAttention } from "../../ops/attention/attention.js";
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import { scope } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Layout, Matrix, Region } from "./layout.js";
import { activationWidths, carve, CHUNK_MULTIPLE, viewOf, type DeviceMemory } from "./memory.js";
import { roundUp } from "./mixers.js";
import type { Ops } from "../../ops/megakernel.js";

/** The model's memory as the tensors that the ops take. */
function viewsOf(memory: DeviceMemory) {
  const { layers, frequencies, embedding, lastNorm, predictor } = memory.plan.layout;
  const matrix = (region: Matrix) => memory.own(memory.matrix(region));
  const constants = (region: Region) => memory.own(viewOf(memory.constants, region));
  const layerViews = (layer: Layout["layers"][number]) => ({
    isDelta: layer.isDelta,
    inputNorm: constants(layer.inputNorm),
    input: matrix(layer.input),
    constants: layer.constants.map(constants),
    memory: memory.own(viewOf(layer.isDelta ? memory.state : memory.cache, layer.memory)),
    output: matrix(layer.output),
    mlpNorm: constants(layer.mlpNorm),
    up: matrix(layer.up),
    down: matrix(layer.down),
  });
  const join = (input: { norm: Region; matrix: Matrix }) => ({
    norm: constants(input.norm),
    matrix: matrix(input.matrix),
  });
  return {
    layers: layers.map(layerViews),
    frequencies: constants(frequencies),
    embedding: matrix(embedding),
    lastNorm: constants(lastNorm),
    predictor: predictor && {
      token: join(predictor.token),
      hidden: join(predictor.hidden),
      layer: layerViews(predictor.layer),
    },
  };
}

type Views = ReturnType<typeof viewsOf>;
type Layer = Views["layers"][number];
type Part = keyof ReturnType<typeof activationWidths>;

/** Activation buffers with a row for each token, taken from the start of the workspace. */
class Activations {
  readonly #offsets = new Map<string, number>();
  readonly #views = new Map<string, Tensor>();
  #end = 0;

  constructor(
    private readonly memory: DeviceMemory,
    readonly tokens: number,
  ) {
    for (const [part, width] of Object.entries(activationWidths(memory.plan.layout))) {
      this.#offsets.set(part, this.#take(2 * width * roundUp(tokens, CHUNK_MULTIPLE)));
    }
  }

  matrix(part: Part, width = this.memory.plan.layout.shape.hidden): Tensor {
    const { workspace, dtype } = this.memory;
    const key = part + width;
    if (!this.#views.has(key)) {
      const shape = [this.tokens, width];
      this.#views.set(
        key,
        carve(workspace, this.#offsets.get(part)!, part === "residual" ? "float32" : dtype, shape),
      );
    }
    return this.#views.get(key)!;
  }

  scratch(bytes: number): Tensor {
    return carve(this.memory.workspace, this.#take(bytes), "uint8", [bytes]);
  }

  #take(bytes: number): number {
    this.memory.lend((this.#end += bytes));
    return this.#end - bytes;
  }
}

export class Prefill {
  readonly #layout: Layout;
  readonly #views: Views;

  constructor(
    private readonly ops: Ops,
    private readonly attend: RunAttention,
    private readonly memory: DeviceMemory,
  ) {
    this.#layout = memory.plan.layout;
    this.#views = viewsOf(memory);
  }

  /**
   * Enqueues one chunk that starts at `position`. The last of `tokens` is the one after the chunk, for the MTP head.
   */
  run(tokens: Int32Array, position: number): void {
    const { ops, memory } = this;
    const { shape, shapeJson } = this.#layout;
    const { layers, embedding, lastNorm, predictor } = this.#views;
    scope(() => {
      const activations = new Activations(memory, tokens.length - 1);
      const residual = activations.matrix("residual");
      const normed = activations.matrix("normed");
      const activated = activations.matrix("projected", shape.mlp);
      const scratch = activations.scratch(
        Number(ops.llm_scratch_bytes(normed, shapeJson, activations.tokens)),
      );
      const ids = Tensor.from(tokens, { device: memory.plan.device });
      ops.llm_embed(residual, embedding, ids.slice(0, 0, activations.tokens));
      for (const layer of layers) {
        const projected = this.#project(activations, layer);
        const mixed = activations.matrix("mixed", layer.output.shape[1]);
        if (layer.isDelta)
          ops.llm_mix_delta(mixed, layer.memory, scratch, projected, ...layer.constants, shapeJson);
        else this.#storeKeys(layer, projected, position);
        // Prefill computes no logits, so only the MTP head needs the last layer's output.
        if (layer === layers.at(-1) && !predictor) return;
        if (!layer.isDelta) this.#attend(layer, mixed, projected, position);
        ops.llm_project_add(residual, mixed, layer.output);
        ops.llm_normalize(normed, residual, layer.mlpNorm, shapeJson);
        ops.llm_project_swiglu(activated, normed, layer.up);
        ops.llm_project_add(residual, activated, layer.down);
      }
      ops.llm_normalize(normed, residual, lastNorm, shapeJson);
      this.#fillPredictor(activations, residual.copyFrom(normed), ids.slice(0, 1), position);
    });
  }

  /**
   * Adds generated tokens to the MTP head's KV cache, if there is such a head. `results` are the tokens of the launch
   * at `position`, from index `first` on.
   */
  follow(results: readonly number[], position: number, first = 0): void {
    if (!this.#views.predictor || results.length === 0) return;
    const { hidden, plan } = this.memory;
    const width = this.#layout.shape.hidden;
    scope(() => {
      const states = carve(hidden, first * width, "float32", [results.length, width]);
      const ids = Tensor.from(Int32Array.from(results), { device: plan.device });
      this.#fillPredictor(new Activations(this.memory, results.length), states, ids, position + first);
    });
  }

  /**
   * Fills the MTP head's KV cache. The head has one layer, so its keys and values can be computed without attention.
   */
  #fillPredictor(activations: Activations, states: Tensor, nextIds: Tensor, position: number): void {
    const { ops } = this;
    const { shapeJson } = this.#layout;
    const { token, hidden, layer } = this.#views.predictor!;
    const residual = activations.matrix("residual");
    const [normedState, normedToken] = [activations.matrix("normed"), activations.matrix("projected")];
    ops.llm_normalize(normedState, states, hidden.norm, shapeJson);
    ops.llm_embed(residual, this.#views.embedding, nextIds);
    ops.llm_normalize(normedToken, residual, token.norm, shapeJson);
    ops.llm_project_add(residual.fill(0), normedToken, token.matrix);
    ops.llm_project_add(residual, normedState, hidden.matrix);
    this.#storeKeys(layer, this.#project(activations, layer), position);
  }

  /** A layer's first norm and projection. */
  #project(activations: Activations, layer: Layer): Tensor {
    const normed = activations.matrix("normed");
    const projected = activations.matrix("projected", layer.input.shape[0]);
    this.ops.llm_normalize(normed, activations.matrix("residual"), layer.inputNorm, this.#layout.shapeJson);
    this.ops.llm_project(projected, normed, layer.input);
    return projected;
  }

  #storeKeys(layer: Layer, projected: Tensor, position: number): void {
    const { frequencies } = this.#views;
    const { shapeJson } = this.#layout;
    this.ops.llm_prepare_attention(
      projected,
      layer.memory,
      ...layer.constants,
      frequencies,
      shapeJson,
      position,
    );
  }

  #attend(layer: Layer, mixed: Tensor, projected: Tensor, position: number): void {
    const { queryHeads, kvHeads, headSize, context, scale, gated } = this.#layout.shape.attention;
    const tokens = mixed.shape[0]!;
    const heads = [1, tokens, queryHeads, headSize];
    const queries = projected.slice(1, 0, queryHeads * headSize).reshape(heads);
    const cached = layer.memory
      .reshape([2, kvHeads, context, headSize + MEGAKERNEL.rowPadding])
      .transpose(1, 2)
      .slice(1, 0, position + tokens)
      .slice(3, 0, headSize);
    this.attend(queries, cached.slice(0, 0, 1), cached.slice(0, 1), {
      causal: true,
      scale,
      out: mixed.reshape(heads),
    });
    if (gated) this.ops.llm_gate_attention(mixed, projected, this.#layout.shapeJson);
  }
}
