/** Where a checkpoint's tensors go within a layer's token mixer: attention, or Gated DeltaNet. */
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import { CONVOLUTION_TAPS, type ModelConfig } from "./config.js";

/** Maps an index in the checkpoint's tensor to its index on the device, or to -1 to drop it. */
export type IndexMap = (index: number) => number;

export interface Source {
  /** Without the checkpoint's prefix. */
  readonly name: string;
  readonly shape: readonly number[];
}

export interface MatrixSource extends Source {
  readonly rows?: IndexMap;
  readonly columns?: IndexMap;
}

export interface ConstantSource extends Source {
  readonly place?: IndexMap;
  readonly convert?: (value: number) => number;
}

export const roundUp = (value: number, multiple: number): number => Math.ceil(value / multiple) * multiple;

/** Maps consecutive heads of `size` elements to slots of `padded` elements, starting at index `first`. */
export function spread(
  size: number,
  padded: number,
  first = 0,
  within: IndexMap = (index) => index,
): IndexMap {
  return (index) => first + Math.floor(index / size) * padded + within(index % size);
}

/** What a layer has between its input norm and its MLP. */
interface Mixer {
  /** The output width of the input projection. `width` is the input width of the output projection. */
  readonly rows: number;
  readonly width: number;
  readonly input: readonly MatrixSource[];
  readonly output: MatrixSource;
  readonly constants: readonly (readonly [length: number, sources: ConstantSource[]])[];
  /** Elements of the KV cache, or of the DeltaNet state. */
  readonly memory: number;
}

export function attentionMixer(
  { attention, hidden, normOffset }: ModelConfig,
  padded: number,
  context: number,
): Mixer {
  const { queryHeads, kvHeads, headSize, gated, normed } = attention;
  const pairs = attention.frequencies.length;
  const pairUp: IndexMap = (index) =>
    index < 2 * pairs ? 2 * (index % pairs) + Math.floor(index / pairs) : index;
  const width = queryHeads * padded;
  const gateRow = width + 2 * kvHeads * padded;
  // In the checkpoint's q_proj, each head's query rows are followed by its output-gate rows.
  const stride = gated ? 2 * headSize : headSize;
  const queries = spread(stride, padded, 0, (index) =>
    index < headSize ? pairUp(index) : gateRow + index - headSize,
  );
  const kvShape = [kvHeads * headSize, hidden];
  const norm = (name: string, first: number): ConstantSource => ({
    name: `self_attn.${name}.weight`,
    shape: [headSize],
    place: (index) => first + pairUp(index),
    convert: (weight) => weight + normOffset,
  });
  return {
    rows: gateRow + (gated ? width : 0),
    width,
    input: [
      { name: "self_attn.q_proj.weight", shape: [queryHeads * stride, hidden], rows: queries },
      { name: "self_attn.k_proj.weight", shape: kvShape, rows: spread(headSize, padded, width, pairUp) },
      {
        name: "self_attn.v_proj.weight",
        shape: kvShape,
        rows: spread(headSize, padded, width + kvHeads * padded),
      },
    ],
    output: {
      name: "self_attn.o_proj.weight",
      shape: [hidden, queryHeads * headSize],
      columns: spread(headSize, padded),
    },
    constants: [[2 * padded, normed ? [norm("q_norm", 0), norm("k_norm", padded)] : []]],
    memory: 2 * kvHeads * context * (padded + MEGAKERNEL.rowPadding),
  };
}

export function deltaMixer({ delta, hidden }: ModelConfig): Mixer {
  const { keyHeads, valueHeads, keySize, valueSize, taps } = delta;
  const width = valueHeads * MEGAKERNEL.deltaHeadSize;
  const valueRow = 2 * keyHeads * MEGAKERNEL.deltaHeadSize;
  const channels = valueRow + width;
  const [storedKeys, storedValues] = [2 * keyHeads * keySize, valueHeads * valueSize];
  const keys = spread(keySize, MEGAKERNEL.deltaHeadSize);
  const values = (first: number) => spread(valueSize, MEGAKERNEL.deltaHeadSize, first);
  const channel: IndexMap = (index) =>
    index < storedKeys ? keys(index) : values(valueRow)(index - storedKeys);
  const tap: IndexMap = (index) =>
    (channel(Math.floor(index / taps)) + 1) * CONVOLUTION_TAPS - taps + (index % taps);
  return {
    rows: roundUp(channels + width + 2 * valueHeads, 8),
    width,
    input: [
      { name: "linear_attn.in_proj_qkv.weight", shape: [storedKeys + storedValues, hidden], rows: channel },
      { name: "linear_attn.in_proj_z.weight", shape: [storedValues, hidden], rows: values(channels) },
      {
        name: "linear_attn.in_proj_b.weight",
        shape: [valueHeads, hidden],
        rows: spread(1, 2, channels + width),
      },
      {
        name: "linear_attn.in_proj_a.weight",
        shape: [valueHeads, hidden],
        rows: spread(1, 2, channels + width + 1),
      },
    ],
    output: { name: "linear_attn.out_proj.weight", shape: [hidden, storedValues], columns: values(0) },
    constants: [
      [
        4 * (channels + valueHeads),
        [
          { name: "linear_attn.conv1d.weight", shape: [storedKeys + storedValues, 1, taps], place: tap },
          {
            name: "linear_attn.A_log",
            shape: [valueHeads],
            place: spread(1, 4, 4 * channels),
            convert: Math.exp,
          },
          { name: "linear_attn.dt_bias", shape: [valueHeads], place: spread(1, 4, 4 * channels + 1) },
        ],
      ],
      [MEGAKERNEL.deltaHeadSize, [{ name: "linear_attn.norm.weight", shape: [valueSize] }]],
    ],
    memory: 4 * channels + width * MEGAKERNEL.deltaHeadSize,
  };
}
