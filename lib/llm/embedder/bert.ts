/**
 * The forward pass of BERT and XLM-RoBERTa, written only on `node-kernels/ops`. Texts are packed end to end, so no
 * work is spent on padding. The same code runs on a GPU and on the CPU.
 */
import { add, attention, embedding, layerNorm, linear, max, mean, mul, normalize } from "../../ops/index.js";
import { scope } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Pooling, Settings } from "./settings.js";
import type { Layer, Weights } from "./weights.js";

/** Gives float32 `[texts, dimension]`: one vector for each list of token ids. */
export function embedBatch(settings: Settings, weights: Weights, texts: number[][]): Tensor<"float32"> {
  const { device } = weights.words;
  const { hidden, pooling, eps } = settings;
  const { ids, positions, starts } = pack(texts, settings.paddingId);
  return scope(() => {
    const offsets = Tensor.from(starts, { device });
    const words = embedding(Tensor.from(ids, { device }), weights.words);
    const places = embedding(Tensor.from(positions, { device }), weights.positions);
    let x = layerNorm(add(words, places), { ...weights.norm, eps });
    for (const layer of weights.layers) {
      using input = x;
      x = scope(() => encoderLayer(settings, layer, input, offsets));
    }

    const tokens = x.to("float32");
    const pooled = Tensor.empty([texts.length, pooling.length, hidden], { device });
    texts.forEach((_, text) => {
      const own = tokens.slice(0, starts[text], starts[text + 1]);
      pooling.forEach((mode, index) => POOL[mode](own, pooled.select(0, text).select(0, index)));
    });
    const vectors = pooled.reshape([texts.length, -1]);
    return settings.normalizes ? normalize(vectors) : vectors;
  });
}

/** `x` is `[tokens, hidden]`, and text `i` has the rows from `offsets[i]` up to `offsets[i + 1]`. */
function encoderLayer(
  { heads, eps, activation }: Settings,
  layer: Layer,
  x: Tensor,
  offsets: Tensor,
): Tensor {
  const { qkv, merge, up, down } = layer;
  const projected = linear(x, qkv.weight, { bias: qkv.bias }).reshape([x.shape[0]!, 3, heads, -1]);
  const [q, k, v] = [projected.select(1, 0), projected.select(1, 1), projected.select(1, 2)];
  // Given no `out`, attention would launch a second kernel, to clear any rows that belong to no text.
  const out = Tensor.empty(q.shape, { dtype: x.dtype, device: x.device });
  const context = attention(q, k, v, { qOffsets: offsets, kvOffsets: offsets, out }).reshape(x.shape);
  const merged = linear(context, merge.weight, { bias: merge.bias, residual: x });
  const attended = layerNorm(merged, { ...layer.attentionNorm, eps });
  const inner = linear(attended, up.weight, { bias: up.bias, activation });
  const output = linear(inner, down.weight, { bias: down.bias, residual: attended });
  return layerNorm(output, { ...layer.outputNorm, eps });
}

/** Each makes one vector of a text's `[tokens, hidden]`. */
const POOL: Record<Pooling, (tokens: Tensor, out: Tensor) => void> = {
  cls: (tokens, out) => out.copyFrom(tokens.select(0, 0)),
  lasttoken: (tokens, out) => out.copyFrom(tokens.select(0, -1)),
  max: (tokens, out) => out.copyFrom(max(tokens, 0).values),
  mean: (tokens, out) => mean(tokens, 0, { out }),
  mean_sqrt_len_tokens: (tokens, out) => mul(mean(tokens, 0), Math.sqrt(tokens.shape[0]!), { out }),
};

/** BERT counts positions from 0. XLM-RoBERTa counts from just after its padding id, and skips padding tokens. */
function pack(texts: number[][], paddingId = -1) {
  const starts = new Int32Array(texts.length + 1);
  texts.forEach((text, index) => (starts[index + 1] = starts[index]! + text.length));
  const ids = new Int32Array(starts[texts.length]!);
  const positions = new Int32Array(ids.length);
  let row = 0;
  for (const text of texts) {
    let position = paddingId;
    for (const id of text) {
      ids[row] = id;
      positions[row++] = id === paddingId ? paddingId : ++position;
    }
  }
  return { ids, positions, starts };
}
