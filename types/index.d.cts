// The types for `require("node-kernels")`. They re-export the ES module's, so both share one `Tensor` class.
// @ts-ignore: under `module: node16`, TypeScript does not know that Node can require an ES module.
export * from "../dist/index.js";
