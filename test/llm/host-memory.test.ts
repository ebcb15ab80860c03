import { expect, test } from "vitest";
import { writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { evaluate } from "../support/process.js";
import { tinyLlama, useFolders } from "./models.js";

const folder = useFolders();
const MB = 1e6;
/** glibc raises this threshold by itself as blocks are freed. Below it, freed memory stays in the process. */
const KEEPS_BLOCKS = { MALLOC_MMAP_THRESHOLD_: `${32 * MB}`, MALLOC_TRIM_THRESHOLD_: `${1000 * MB}` };

test("a model on the CPU gives its memory back to the system when it is disposed of", async () => {
  const config = tinyLlama({ hidden_size: 512, intermediate_size: 4096, num_hidden_layers: 6 });
  const path = await writeRandomModel(folder(), config);
  const freed = await evaluate(
    `const { loadModel } = await import("node-kernels/llm");
    const model = await loadModel(${JSON.stringify(path)}, { device: "cpu", maxContext: 64 });
    const loaded = process.memoryUsage.rss();
    model.dispose();
    await new Promise(setImmediate);
    return loaded - process.memoryUsage.rss();`,
    KEEPS_BLOCKS,
  );
  expect(freed).toBeGreaterThan(60 * MB);
});

test("emptyCache gives the memory of freed CPU tensors back to the system", async () => {
  const freed = await evaluate(
    `const tensors = Array.from({ length: 80 }, () => nk.Tensor.empty([250_000], { device: "cpu" }).fill(1));
    const filled = process.memoryUsage.rss();
    tensors.forEach((tensor) => tensor.dispose());
    nk.emptyCache("cpu");
    return filled - process.memoryUsage.rss();`,
    KEEPS_BLOCKS,
  );
  expect(freed).toBeGreaterThan(60 * MB);
});
