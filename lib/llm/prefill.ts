/** Runs many tokens through the layers at once, for the KV cache and DeltaNet state that they leave. */
import type { RunAttention } from "../attention/attention.js";
import { scope } from "../tensor/scope.js";
import { Tensor } from "../tensor/tensor.js";
import { ROW_PADDING, type Layout, type Matrix, type Region } from "./layout.js";
import { activationWidths, carve, viewOf, type DeviceMemory } from "./memory.js";
import type { Ops } from "./ops.js";

/** A layer's views of the model's memory. */
function layerViews(memory: DeviceMemory, layer: Layout["layers"][number]) {
  const matrix = (region: Matrix) => memory.own(memory.matrix(region));
  const constants = (region: Region) => memory.own(viewOf(memory.constants, region));
  return {
    isDelta: layer.isDelta,
    inputNorm: constants(layer.inputNorm),
    input: matrix(layer.input),
    constants: layer.constants.map(constants),
    memory: memory.own(viewOf(layer.isDelta ? memory.state : memory.cache, layer.memory)),
    output: matrix(layer.output),
    mlpNorm: constants(layer.mlpNorm),
    up: matrix(layer.up),
    down: matrix(layer.down),
  };
}

type Layer = ReturnType<typeof layerViews>;

export class Prefill {
  readonly #layout: Layout;
  readonly #layers: Layer[];

  constructor(
    private readonly ops: Ops,
    private readonly attend: RunAttention,
    private readonly memory: DeviceMemory,
  ) {
    this.#layout = memory.plan.layout;
    this.#layers = this.#layout.layers.map((layer) => layerViews(memory, layer));
  }

  /** Enqueues one chunk, which starts at `position`. */
  run(tokens: Int32Array, position: number): void {
    const { ops, memory } = this;
    const { shape, shapeJson, embedding } = this.#layout;
    scope(() => {
      const activation = this.#activations(tokens.length);
      const residual = activation("residual", shape.hidden);
      const normed = activation("normed", shape.hidden);
      const activated = activation("projected", shape.mlp);
      ops.llm_embed(residual, memory.matrix(embedding), Tensor.from(tokens, { device: memory.plan.device }));
      for (const layer of this.#layers) {
        const projected = activation("projected", layer.input.shape[0]!);
        const mixed = activation("mixed", layer.output.shape[1]!);
        ops.llm_normalize(normed, residual, layer.inputNorm, shapeJson);
        ops.llm_project(projected, normed, layer.input);
        if (layer.isDelta)
          ops.llm_mix_delta(mixed, layer.memory, memory.scratch, projected, ...layer.constants, shapeJson);
        else this.#storeKeys(layer, projected, position);
        // No logits come of these tokens, so the last layer's output would go nowhere.
        if (layer === this.#layers.at(-1)) break;
        if (!layer.isDelta) this.#attend(layer, mixed, projected, position);
        ops.llm_project_add(residual, mixed, layer.output);
        ops.llm_normalize(normed, residual, layer.mlpNorm, shapeJson);
        ops.llm_project_swiglu(activated, normed, layer.up);
        ops.llm_project_add(residual, activated, layer.down);
      }
    });
  }

  /** Gives a part of the workspace as a matrix with a row for each token. */
  #activations(tokens: number) {
    const { workspace, dtype } = this.memory;
    const widths = activationWidths(this.#layout);
    const offsets = new Map<string, number>();
    let offset = 0;
    for (const [part, width] of Object.entries(widths)) {
      offsets.set(part, offset);
      offset += 2 * width * this.memory.plan.chunk;
    }
    const views = new Map<string, Tensor>();
    return (part: keyof typeof widths, width: number): Tensor => {
      const key = part + width;
      if (!views.has(key)) {
        views.set(
          key,
          carve(workspace, offsets.get(part)!, part === "residual" ? "float32" : dtype, [tokens, width]),
        );
      }
      return views.get(key)!;
    };
  }

  #storeKeys(layer: Layer, projected: Tensor, position: number): void {
    const frequencies = viewOf(this.memory.constants, this.#layout.frequencies);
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
      .reshape([2, kvHeads, context, headSize + ROW_PADDING])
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
