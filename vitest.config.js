import { availableParallelism } from "node:os";
import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const lib = fileURLToPath(new URL("lib", import.meta.url));

export default defineConfig({
  resolve: {
    alias: [
      { find: /^node-kernels$/, replacement: `${lib}/index.ts` },
      { find: /^node-kernels\/(\w+)$/, replacement: `${lib}/$1/index.ts` },
    ],
  },
  test: {
    include: ["test/**/*.test.ts"],
    testTimeout: 120_000,
    hookTimeout: 300_000,
    // By default one core is left idle, which on two cores is half of them.
    maxWorkers: availableParallelism(),
  },
});
