// The types for `require("node-kernels/testing")`.
// @ts-ignore: see index.d.cts.
export * from "../dist/testing/index.js";
