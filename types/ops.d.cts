// The types for `require("node-kernels/ops")`.
// @ts-ignore: see index.d.cts.
export * from "../dist/ops/index.js";
