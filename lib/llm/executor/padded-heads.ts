/**
 * The kernels need attention heads whose size is a multiple of 8. Other heads, such as OpenLLaMA 3B's of 100, are widened
 * with zeros as their weights load, which changes no score or output.
 */
import { add, cat, indexSelect, mul } from "../../ops/index.js";
import type { DeviceName } from "../../runtime/device/device.js";
import { scope } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { unsupportedModel } from "../families/config.js";
import type { Attention, Layer, ModelSpec, Parameter, Projection } from "../spec/spec.js";
import type { WeightSource } from "../spec/weights.js";

const HEAD_MULTIPLE = 8;
/** The megakernel rotates this many pairs at a time. */
const PAIRS_MULTIPLE = 4;

/** A parameter in terms of a stored one. Along `dim`, each entry is a stored one, or zero where it is undefined. */
interface Padding {
  readonly from: Parameter;
  readonly dim: number;
  readonly entries: readonly (number | undefined)[];
  /** For a norm's weights. */
  readonly factor?: number;
}

const roundUp = (value: number, multiple: number) => Math.ceil(value / multiple) * multiple;
const range = (first: number, count: number, padded: number) =>
  Array.from({ length: padded }, (_, index) => (index < count ? first + index : undefined));

/** RoPE turns column `i` with column `i + pairs`, so each half of the rotated columns is padded by itself. */
function padAttention(block: Attention, paddings: Map<string, Padding>): Attention {
  const { headSize, queryHeads, kvHeads, gated, rope, norms } = block;
  const pairs = rope?.frequencies.length ?? 0;
  const [half, rest] = [roundUp(pairs, PAIRS_MULTIPLE), headSize - 2 * pairs];
  const columns = [
    ...range(0, pairs, half),
    ...range(pairs, pairs, half),
    ...range(2 * pairs, rest, roundUp(rest, HEAD_MULTIPLE)),
  ];

  function pad(from: Parameter, dim: number, heads: number, factor?: number): Parameter {
    const entries = Array.from(
      { length: heads },
      (_, head) => (from.part?.[0] ?? 0) + head * headSize,
    ).flatMap((first) => columns.map((column) => (column === undefined ? undefined : first + column)));
    const name = `${from.name} (padded ${paddings.size})`;
    paddings.set(name, { from, dim, entries, factor });
    return { role: from.role, name, shape: from.shape.with(dim, entries.length) };
  }
  const rows = ({ weight, bias }: Projection, heads: number) => ({
    weight: pad(weight, 0, heads),
    bias: bias && pad(bias, 0, heads),
  });
  // The zeros lower a head's root mean square, which the norm's weights make up for. Its epsilon then counts for a little more.
  const norm = (weights: Parameter) => pad(weights, 0, 1, Math.sqrt(headSize / columns.length));
  return {
    ...block,
    headSize: columns.length,
    query: rows(block.query, gated ? 2 * queryHeads : queryHeads),
    key: rows(block.key, kvHeads),
    value: rows(block.value, kvHeads),
    output: { ...block.output, weight: pad(block.output.weight, 1, queryHeads) },
    norms: norms && { query: norm(norms.query), key: norm(norms.key) },
    rope: rope && {
      ...rope,
      frequencies: Array.from({ length: half }, (_, pair) => rope.frequencies[pair] ?? 0),
    },
  };
}

async function loadPadded(source: WeightSource, { from, dim, entries, factor }: Padding, device: DeviceName) {
  using stored = await source.load(from.name, "cpu");
  if (!(stored instanceof Tensor))
    throw unsupportedModel(
      "The model",
      "quantised heads whose size is not a multiple of 8",
      "plain weights at that size",
    );
  return scope(() => {
    const values = factor === undefined ? stored : mul(add(stored.to("float32"), from.offset ?? 0), factor);
    const zeros = Tensor.zeros(values.shape.with(dim, 1), { dtype: values.dtype, device: "cpu" });
    const indices = Int32Array.from(entries, (entry) => entry ?? values.shape[dim]!);
    return indexSelect(cat([values, zeros], dim), dim, Tensor.from(indices, { device: "cpu" })).to(device);
  });
}

/** Gives the spec with its heads padded, and a function that makes a source of the original spec fit it. */
export function padHeads(original: ModelSpec): {
  spec: ModelSpec;
  adapt: (source: WeightSource) => WeightSource;
} {
  const paddings = new Map<string, Padding>();
  function padLayer(layer: Layer): Layer {
    const { body } = layer.mixer;
    if (body.kind !== "attention" || body.headSize % HEAD_MULTIPLE === 0) return layer;
    return { ...layer, mixer: { ...layer.mixer, body: padAttention(body, paddings) } };
  }
  const predictor = original.predictor && {
    ...original.predictor,
    layer: padLayer(original.predictor.layer),
  };
  const spec = { ...original, layers: original.layers.map(padLayer), predictor };

  function adapt(source: WeightSource): WeightSource {
    if (paddings.size === 0) return source;
    const tensors = new Map(source.tensors);
    for (const [name, { from, dim, entries }] of paddings) {
      const stored = source.tensors.get(from.name);
      // An MTP head may be missing, and is then left out.
      if (stored?.shape.join() !== from.shape.join()) continue;
      const bytes = Math.ceil((stored.bytes * entries.length) / from.shape[dim]!);
      tensors.set(name, { format: stored.format, shape: from.shape.with(dim, entries.length), bytes });
    }
    const load: WeightSource["load"] = (name, device) =>
      paddings.has(name) ? loadPadded(source, paddings.get(name)!, device) : source.load(name, device);
    return { location: source.location, tensors, load, close: () => source.close() };
  }
  return { spec, adapt };
}
