/**
 * The two ops on a language model's KV cache, which is `[pages, 2, kvHeads, pageSize, pageRowLength]`. Its dtype is that
 * of the activations, or uint8 for the rows of cuda/ops/attention/int8_rows.h.
 *
 * They are not public, because the kernels trust the sizes to agree, and the head size to be a multiple of 8 up to 256
 * with room for the rotated pairs. The activations are float32 on the CPU, and have 16 bits on a GPU.
 */
import type { Parameter } from "../../kernel/signature.js";
import { ATTENTION } from "../../runtime/native/kernel-constants.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import { builtinOp } from "../common/builtin-op.js";

export const pageRowLength = (headSize: number, dtype: DType): number =>
  headSize + (dtype === "uint8" ? ATTENTION.int8ScaleBytes : 0);

const ACTIVATIONS = ["float16", "bfloat16", "float32"] as const;
const heads = { type: "tensor", layout: "rows", align: 16 } as const;
const pages = {
  name: "pages",
  type: "tensor",
  dtype: "uint8",
  shape: ["*", 2, "kvHeads", "*", "*"],
} as const;
const floats = (name: string, size: string): Parameter => ({
  name,
  type: "tensor",
  dtype: "float32",
  shape: [size],
  align: 16,
  optional: true,
});
const indices = (name: string, ...shape: string[]): Parameter => ({
  name,
  type: "tensor",
  dtype: "int32",
  shape,
});

/** The QK norm, RoPE and cache write of cuda/ops/attention/cache.h. `queries` and `q` are left out together. */
export const writeCache = builtinOp("write_cache", [
  { name: "queries", type: "tensor", role: "output", like: "q", optional: true },
  { ...pages, role: "inout", dtypeOf: "k" },
  indices("cacheRows", "tokens"),
  { name: "q", ...heads, dtypeOf: "k", shape: ["tokens", "*", "size"], optional: true },
  { name: "k", ...heads, dtype: ACTIVATIONS, shape: ["tokens", "kvHeads", "size"] },
  { name: "v", ...heads, like: "k" },
  floats("queryNorm", "size"),
  floats("keyNorm", "size"),
  { name: "epsilon", type: "float" },
  floats("frequencies", "*"),
  indices("positions", "tokens"),
  { name: "ropeScale", type: "float" },
]);

/** `attention` for packed queries over such a cache. Rows that belong to no sequence are not written. */
export const attendPages = builtinOp("attend_pages", [
  { name: "out", ...heads, role: "output", like: "q", inPlace: "q" },
  { name: "q", ...heads, dtype: ACTIVATIONS, shape: ["*", "*", "*"] },
  { ...pages, dtypeOf: "q" },
  indices("qOffsets", "*"),
  indices("kvLengths", "sequences"),
  indices("pageTable", "sequences", "*"),
  { name: "scale", type: "float" },
  { name: "windowLeft", type: "int" },
  { name: "windowRight", type: "int" },
]);
