/** `node-kernels/ops`: functions on tensors, with PyTorch's meaning. docs/ops.md describes them. */
export type { OutOption } from "./common/arguments.js";

// Elementwise ops

// Matrix products

// Reductions, normalization, sorting and indexing

// Attention
