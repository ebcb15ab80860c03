/** Where a checkpoint's tensors go within a layer's token mixer: attention, or Gated DeltaNet. */
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import type { Attention, DeltaNet, Parameter } from "../spec/spec.js";

export const CONVOLUTION_TAPS = 4;

/** Maps an index in the checkpoint's tensor to its index on the device, or to -1 to drop it. */
export type IndexMap = (index: number) => number;

export interface MatrixSource extends Parameter {
  readonly rows?: IndexMap;
  readonly columns?: IndexMap;
}

export interface ConstantSource extends Parameter {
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
export interface Mixer {
  /** The output width of the input projection. `width` is the input width of the output projection. */
  readonly rows: number;
  readonly width: number;
  readonly input: readonly MatrixSource[];
  readonly output: MatrixSource;
  readonly constants: readonly (readonly [length: number, sources: ConstantSource[]])[];
  /** Elements of the KV cache, or of the DeltaNet state. */
  readonly memory: number;
}

export const normSource = (norm: Parameter, place?: IndexMap): ConstantSource => ({
  ...norm,
  place,
  convert: (weight) => weight + (norm.offset ?? 0),
});

// Each of these takes one layer's mixer for its sizes, and gives a function of any layer's. That way all the layers
// share their index maps, and each map is uploaded once.

export function attentionMixers(
  sample: Attention,
  padded: number,
  context: number,
): (layer: Attention) => Mixer {
  const { queryHeads, kvHeads, headSize, gated } = sample;
  const pairs = sample.rope!.frequencies.length;
  const pairUp: IndexMap = (index) =>
    index < 2 * pairs ? 2 * (index % pairs) + Math.floor(index / pairs) : index;
  const width = queryHeads * padded;
  const gateRow = width + 2 * kvHeads * padded;
  const queries = spread(gated ? 2 * headSize : headSize, padded, 0, (index) =>
    index < headSize ? pairUp(index) : gateRow + index - headSize,
  );
  const keys = spread(headSize, padded, width, pairUp);
  const values = spread(headSize, padded, width + kvHeads * padded);
  const heads = spread(headSize, padded);
  return ({ query, key, value, output, norms }) => ({
    rows: gateRow + (gated ? width : 0),
    width,
    input: [
      { ...query.weight, rows: queries },
      { ...key.weight, rows: keys },
      { ...value.weight, rows: values },
    ],
    output: { ...output.weight, columns: heads },
    constants: [
      [
        2 * padded,
        norms
          ? [normSource(norms.query, pairUp), normSource(norms.key, (index) => padded + pairUp(index))]
          : [],
      ],
    ],
    memory: 2 * kvHeads * context * (padded + MEGAKERNEL.rowPadding),
  });
}

export function deltaMixers(sample: DeltaNet): (layer: DeltaNet) => Mixer {
  const { keyHeads, valueHeads, keySize, valueSize, taps } = sample;
  const width = valueHeads * MEGAKERNEL.deltaHeadSize;
  const valueRow = 2 * keyHeads * MEGAKERNEL.deltaHeadSize;
  const channels = valueRow + width;
  const storedKeys = 2 * keyHeads * keySize;
  const keys = spread(keySize, MEGAKERNEL.deltaHeadSize);
  const values = (first: number) => spread(valueSize, MEGAKERNEL.deltaHeadSize, first);
  const channel: IndexMap = (index) =>
    index < storedKeys ? keys(index) : values(valueRow)(index - storedKeys);
  const tap: IndexMap = (index) =>
    (channel(Math.floor(index / taps)) + 1) * CONVOLUTION_TAPS - taps + (index % taps);
  const [gates, heads] = [values(channels), values(0)];
  const [betas, steps] = [spread(1, 2, channels + width), spread(1, 2, channels + width + 1)];
  return (layer) => ({
    rows: roundUp(channels + width + 2 * valueHeads, 8),
    width,
    input: [
      { ...layer.input.weight, rows: channel },
      { ...layer.gate.weight, rows: gates },
      { ...layer.beta.weight, rows: betas },
      { ...layer.step.weight, rows: steps },
    ],
    output: { ...layer.output.weight, columns: heads },
    constants: [
      [
        4 * (channels + valueHeads),
        [
          { ...layer.convolution, place: tap },
          { ...layer.logRate, place: spread(1, 4, 4 * channels), convert: Math.exp },
          { ...layer.stepBias, place: spread(1, 4, 4 * channels + 1) },
        ],
      ],
      [MEGAKERNEL.deltaHeadSize, [normSource(layer.norm)]],
    ],
    memory: 4 * channels + width * MEGAKERNEL.deltaHeadSize,
  });
}
