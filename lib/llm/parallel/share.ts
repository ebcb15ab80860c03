/**
 * Tensor parallelism as a change of data. A rank's share of a model is a smaller spec with its own weight source: it has
 * some of each block's heads or inner columns, and some of the LM head's rows. A block's last projection then gives a
 * partial sum, which the executor adds up over the ranks.
 */
import { KernelError } from "../../base/errors.js";
import { shapeAfter, type Cut } from "../spec/cut.js";
import { requiredParameters } from "../spec/spec.js";
import type {
  Attention,
  DeltaNet,
  Layer,
  Mixture,
  Mlp,
  ModelSpec,
  Parameter,
  Projection,
} from "../spec/spec.js";
import type { StoredWeight, WeightSource } from "../spec/weights.js";

export interface Rank {
  readonly rank: number;
  readonly size: number;
}

type Span = readonly [first: number, end: number];

/** Vector loads want widths that are multiples of this. */
const WIDTH_STEP = 8;

const gcd = (a: number, b: number): number => (b === 0 ? a : gcd(b, a % b));
const lengthOf = ([first, end]: Span) => end - first;
/** The rows or columns of these heads, which have `width` each and start at `offset`. */
const indicesOf = ([first, end]: Span, width = 1, offset = 0) =>
  Array.from({ length: (end - first) * width }, (_, index) => offset + first * width + index);

/** A rank's part of `count` things, which are dealt out in whole steps. */
function spanOf(count: number, what: string, { rank, size }: Rank, step = 1): Span {
  const steps = Math.ceil(count / step);
  if (steps < size) {
    const unit = step > 1 ? `, in blocks of ${step},` : "";
    const message = `The model's ${count} ${what}${unit} are too few to split over ${size} ranks. Use fewer ranks.`;
    throw new KernelError("UNSUPPORTED_MODEL", message);
  }
  const edge = (index: number) => Math.min(count, Math.floor((steps * index) / size) * step);
  return [edge(rank), edge(rank + 1)];
}

/** The LM head's rows. Every rank has equally many, for an all-gather, so the last two ranks' may overlap. */
export function vocabularySpan(vocabulary: number, { rank, size }: Rank): Span {
  const length = Math.ceil(vocabulary / size);
  const first = Math.min(rank * length, vocabulary - length);
  return [first, first + length];
}

class Cutter {
  /** By the name that a part has in the share. */
  readonly cuts = new Map<string, { name: string; cut: Cut }>();

  constructor(
    private readonly source: WeightSource,
    private readonly place: Rank,
  ) {}

  layer({ mixer, feedForward }: Layer): Layer {
    const mixes = mixer.body.kind === "attention" ? this.#attention(mixer.body) : this.#deltaNet(mixer.body);
    const feeds =
      feedForward.body.kind === "mlp" ? this.#mlp(feedForward.body) : this.#mixture(feedForward.body);
    return { mixer: { ...mixer, body: mixes }, feedForward: { ...feedForward, body: feeds } };
  }

  cut({ part, ...parameter }: Parameter, dim: 0 | 1, wanted: number[]): Parameter {
    const cut = { dim, indices: part ? wanted.map((row) => part[0] + row) : wanted };
    const name = `${parameter.name} (part ${this.cuts.size})`;
    this.cuts.set(name, { name: parameter.name, cut });
    return { ...parameter, name, shape: shapeAfter(parameter.shape, cut) };
  }

  #rows({ weight, bias }: Projection, rows: number[]): Projection {
    return { weight: this.cut(weight, 0, rows), bias: bias && this.cut(bias, 0, rows) };
  }

  /** The ranks' results are summed, so only one of them adds the bias. */
  #columns({ weight, bias }: Projection, columns: number[]): Projection {
    return { weight: this.cut(weight, 1, columns), bias: this.place.rank === 0 ? bias : undefined };
  }

  /** How many things of `width` columns each make whole blocks of a quantised matrix. */
  #stepIn({ weight }: Projection, width: number): number {
    const block = this.source.tensors.get(weight.name)!.blockColumns ?? 1;
    return block / gcd(block, width);
  }

  /** With more ranks than KV heads, several ranks keep the same KV head, and split its query heads. */
  #headsOf({ queryHeads, kvHeads, headSize, output }: Attention): { queries: Span; keys: Span } {
    const { rank, size } = this.place;
    const group = queryHeads / kvHeads;
    if (size <= kvHeads || size % kvHeads !== 0) {
      const keys = spanOf(kvHeads, "KV heads", this.place, this.#stepIn(output, group * headSize));
      return { keys, queries: [keys[0] * group, keys[1] * group] };
    }
    const sharers = size / kvHeads;
    const key = Math.floor(rank / sharers);
    const among = { rank: rank % sharers, size: sharers };
    const [first, end] = spanOf(group, "query heads for each KV head", among, this.#stepIn(output, headSize));
    return { keys: [key, key + 1], queries: [key * group + first, key * group + end] };
  }

  #attention(block: Attention): Attention {
    const { headSize, gated } = block;
    const { queries, keys } = this.#headsOf(block);
    return {
      ...block,
      queryHeads: lengthOf(queries),
      kvHeads: lengthOf(keys),
      query: this.#rows(block.query, indicesOf(queries, gated ? 2 * headSize : headSize)),
      key: this.#rows(block.key, indicesOf(keys, headSize)),
      value: this.#rows(block.value, indicesOf(keys, headSize)),
      output: this.#columns(block.output, indicesOf(queries, headSize)),
    };
  }

  #deltaNet(block: DeltaNet): DeltaNet {
    const { keyHeads, keySize, valueSize } = block;
    const group = block.valueHeads / keyHeads;
    // GGUF interleaves the value heads of different key heads, so a single head's columns must fill whole blocks.
    const keys = spanOf(keyHeads, "DeltaNet key heads", this.place, this.#stepIn(block.output, valueSize));
    const [heads, values] = [indicesOf(keys, group), indicesOf(keys, group * valueSize)];
    const keyWidth = keyHeads * keySize;
    const channels = [
      ...indicesOf(keys, keySize),
      ...indicesOf(keys, keySize, keyWidth),
      ...indicesOf(keys, group * valueSize, 2 * keyWidth),
    ];
    return {
      ...block,
      keyHeads: lengthOf(keys),
      valueHeads: heads.length,
      input: this.#rows(block.input, channels),
      convolution: this.cut(block.convolution, 0, channels),
      beta: this.#rows(block.beta, heads),
      step: this.#rows(block.step, heads),
      stepBias: this.cut(block.stepBias, 0, heads),
      logRate: this.cut(block.logRate, 0, heads),
      gate: this.#rows(block.gate, values),
      output: this.#columns(block.output, values),
    };
  }

  #mlp(block: Mlp): Mlp {
    const inner = indicesOf(
      spanOf(
        block.width,
        "feed-forward columns",
        this.place,
        Math.max(WIDTH_STEP, this.#stepIn(block.down, 1)),
      ),
    );
    const [gate, up] = [this.#rows(block.gate, inner), this.#rows(block.up, inner)];
    return { ...block, width: inner.length, gate, up, down: this.#columns(block.down, inner) };
  }

  /** Every rank routes alike, and has a part of each expert. */
  #mixture(block: Mixture): Mixture {
    const shared = block.shared && { ...block.shared, mlp: this.#mlp(block.shared.mlp) };
    return { ...block, experts: block.experts.map((expert) => this.#mlp(expert)), shared };
  }
}

/** `whole` must have passed `checkWeights`. The share's logits are those of its `vocabularySpan`. */
export function shareOf(
  whole: ModelSpec,
  stored: WeightSource,
  place: Rank,
): { spec: ModelSpec; source: WeightSource } {
  const cutter = new Cutter(stored, place);
  const tokens = indicesOf(vocabularySpan(whole.vocabulary, place));
  const layers = whole.layers.map((layer) => cutter.layer(layer));
  const spec = {
    ...whole,
    layers,
    vocabulary: tokens.length,
    head: cutter.cut(whole.head, 0, tokens),
    predictor: undefined,
  };

  const originOf = (name: string): { name: string; cut?: Cut } => cutter.cuts.get(name) ?? { name };
  const tensors = new Map<string, StoredWeight>();
  for (const { name, shape } of requiredParameters(spec)) {
    const { name: storedName, cut } = originOf(name);
    const tensor = stored.tensors.get(storedName)!;
    const kept = cut ? cut.indices.length / tensor.shape[cut.dim]! : 1;
    tensors.set(name, { format: tensor.format, shape, bytes: Math.ceil(tensor.bytes * kept) });
  }
  const load: WeightSource["load"] = (name, device) =>
    stored.load(originOf(name).name, device, originOf(name).cut);
  return { spec, source: { location: stored.location, tensors, load, close: () => stored.close() } };
}
