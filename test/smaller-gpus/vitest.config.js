// `npm run test:smaller-gpus` runs the built-in kernels' tests once for each profile.
import { defineConfig } from "vitest/config";
import base from "../../vitest.config.js";
import { PROFILES } from "./profiles.js";

/** The tests of every built-in kernel belong here. */
const include = [
  "test/smaller-gpus/limits.check.ts",
  "test/{attention,ops}/*.test.ts",
  "test/llm/{compact-head,generate,logits,megakernel,memory,predictor,real-model,sampling,speculation}.test.ts",
  // The general executor is what launches the delta rule, and multiplies by quantised weights that it has loaded.
  "test/llm/{batching,dflash,families,sampler,schemes}.test.ts",
  "test/gguf/{families,random-models}.test.ts",
  "test/embed/embedder.test.ts",
  "test/kernel/add-one.test.ts",
  "test/tensor/values.test.ts",
];

const projects = Object.entries(PROFILES).map(([name, { flavour, limits }]) => ({
  resolve: base.resolve,
  test: {
    testTimeout: base.test.testTimeout,
    hookTimeout: base.test.hookTimeout,
    name,
    include,
    setupFiles: ["test/smaller-gpus/impose-limits.ts"],
    env: { NODE_KERNELS_FLAVOUR: flavour },
    provide: { limits },
  },
}));

// The profiles share one GPU and its memory.
export default defineConfig({ test: { projects, maxWorkers: 4 } });
