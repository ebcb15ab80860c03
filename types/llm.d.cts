// The types for `require("node-kernels/llm")`.
// @ts-ignore: see index.d.cts.
export * from "../dist/llm/index.js";
