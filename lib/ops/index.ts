/** `node-kernels/ops`: functions on tensors, with PyTorch's meaning. docs/ops.md describes them. */
export type { OutOption } from "./common/arguments.js";

// Elementwise ops
export { arange, type ArangeOptions } from "./elementwise/arange.js";
export type { Scalar, TensorLike } from "./elementwise/chain.js";
export * from "./elementwise/functions.js";
export { fuse, type Fused } from "./elementwise/fuse.js";
export { cat, stack } from "./join/join.js";

// Matrix products
export { linear, type Activation, type LinearOptions } from "./matmul/linear.js";
export { matmul, type MatmulOptions } from "./matmul/matmul.js";

// Quantised weights
export { dequantize, type DequantizeOptions } from "./quantized/dequantize.js";
export { QUANTIZED_FORMATS, QuantizedMatrix } from "./quantized/matrix.js";
export type { QuantizedFormat, QuantizedMatrixOptions } from "./quantized/matrix.js";

// Reductions, normalization, sorting and indexing
export type { ValuesAndIndices } from "./common/lines.js";
export { embedding, gather, indexSelect, scatter } from "./indexing/indexing.js";
export { layerNorm, logSoftmax, normalize, rmsNorm, softmax } from "./normalize/normalize.js";
export type { LayerNormOptions, NormalizeOptions, RmsNormOptions } from "./normalize/normalize.js";
export { rope, type RopeOptions } from "./normalize/rope.js";
export { argmax, argmin, cumsum, max, mean, min, sum } from "./reduce/reduce.js";
export type { ExtremeOptions, ReduceOptions } from "./reduce/reduce.js";
export { sort, topk, type SortOptions, type TopkOptions } from "./sort/sort.js";

// Attention
export { attention } from "./attention/attention.js";
export type { AttentionOptions } from "./attention/options.js";
