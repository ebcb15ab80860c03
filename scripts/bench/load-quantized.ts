// `npm run bench -- load-quantized MODEL`: how long a quantised model takes to load from a warm disk cache, and how
// much host memory that takes. On a GPU, Qwen3.5-27B in Q4_K_M should take 4 s, and the memory should not depend on
// the model's size.
import { loadModel } from "node-kernels/llm";
import { median, report } from "./harness.js";

const ROUNDS = 3;

const [source] = process.argv.slice(2);
if (!source) {
  console.error("Name a GGUF file, or a folder with a quantised checkpoint.");
  process.exit(2);
}
const before = process.memoryUsage.rss();
const seconds = [];
// The first round fills the disk cache.
for (let round = 0; round <= ROUNDS; round++) {
  const start = performance.now();
  const model = await loadModel(source, { maxContext: 256 });
  seconds.push((performance.now() - start) / 1000);
  model.dispose();
}
report("", [
  { work: "Load", unit: "s", ours: median(seconds.slice(1)), bound: 4 },
  { work: "Peak host memory", unit: "MB", ours: (process.resourceUsage().maxRSS * 1024 - before) / 1e6 },
]);
