/** `node-kernels/ops`: functions on tensors, with PyTorch's meaning. docs/ops.md describes them. */
export type { OutOption } from "./common/arguments.js";

// Elementwise ops

// Matrix products
export { linear, type Activation, type LinearOptions } from "./matmul/linear.js";
export { matmul, type MatmulOptions } from "./matmul/matmul.js";

// Reductions, normalization, sorting and indexing

// Attention
export { attention } from "./attention/attention.js";
export type { AttentionOptions } from "./attention/options.js";
