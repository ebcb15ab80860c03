// The types for `require("node-kernels/distributed")`.
// @ts-ignore: see index.d.cts.
export * from "../dist/distributed/index.js";
