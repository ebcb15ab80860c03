// builtin:attention through the public API, beside PyTorch's cuDNN and FlashAttention-2 back ends.
import { setTimeout as sleep } from "node:timers/promises";
import { getKernel, Tensor } from "node-kernels";
import { geometricMean, report, requireGpu, type Row } from "./harness.js";
import { LARGE, MODELS, SMALL } from "./support/attention-shapes.js";
import {
  bytesOf,
  operationsOf,
  timeAttention,
  timePeers,
  type AttentionShape,
} from "./support/attention-timing.js";

requireGpu();
const isDecode = (shape: AttentionShape) => shape[3] === 1;
const nameOf = (shape: AttentionShape) => shape.slice(0, 6).join(", ") + (shape[6] ? " causal" : "");

const models = Object.entries(MODELS);
const peerTimes = await timePeers([
  ...[...LARGE, ...SMALL, ...Object.values(MODELS)].map((shape) => [shape, "cudnn"] as const),
  ...LARGE.map((shape) => [shape, "flash"] as const),
  [LARGE[0]!, "cudnn", true],
]);

await sleep(1000); // The peers ended at the power limit.

/** Takes the peers' times in the order they were asked for. */
async function compare(shapes: AttentionShape[], speedup?: number, path?: "portable"): Promise<Row[]> {
  const rows: Row[] = [];
  for (const shape of shapes) {
    const ours = await timeAttention(shape, { path });
    const rate = isDecode(shape)
      ? `${(bytesOf(shape) / ours / 1e6).toFixed(2)} TB/s`
      : `${(operationsOf(shape) / ours / 1e6).toFixed(0)} TFLOP/s`;
    rows.push({
      work: `${nameOf(shape)} (${rate})`,
      unit: "µs",
      ours,
      peer: peerTimes.shift() ?? undefined,
      speedup,
    });
  }
  return rows;
}

console.log("Shapes are batch, query heads, KV heads, queries, keys, head size; all in bfloat16.");
const large = await compare(LARGE, 1);
const small = await compare(SMALL);
const further = await compare(Object.values(MODELS), 0.8);
report("cuDNN", [
  ...large,
  ...small,
  geometricMean("Small shapes, geometric mean", small, 1.5),
  ...further.map((row, i) => ({ ...row, work: `${models[i]![0]}: ${row.work}` })),
  geometricMean("Models, geometric mean", further, 1),
]);
console.log("\nThe portable path, forced:");
report("FlashAttention-2", await compare(LARGE, 0.9, "portable"));

console.log("\nFor a second without a rest, at the power limit:");
const sustained = await timeAttention(LARGE[0]!, { sustained: true });
report("cuDNN", [
  { work: nameOf(LARGE[0]!), unit: "µs", ours: sustained, peer: peerTimes.shift() ?? undefined, speedup: 1 },
]);

await sleep(1000);

const rows: Row[] = [];
for (const [i, shape] of LARGE.entries()) {
  if (!isDecode(shape)) continue;
  const ours = await timeAttention(shape, { pageSize: 16 });
  rows.push({ work: `${nameOf(shape)}, pages of 16`, unit: "µs", ours, peer: large[i]!.ours, speedup: 0.9 });
}
// 26 of each row's 256 blocks: the sink, the diagonal, and 24 at random.
const long: AttentionShape = [1, 16, 16, 32768, 32768, 128, false];
const { select_blocks } = (await getKernel("builtin:attention")).ops;
const blockMask = select_blocks.run(Tensor.randn([1, 16, 256, 256], { seed: 1 }), { top: 24 });
const [ours, peer] = [await timeAttention(long, { blockMask }), await timeAttention(long)];
rows.push({ work: `${nameOf(long)}, 10% of blocks`, unit: "µs", ours, peer, speedup: 6 });
console.log("\nPages and block masks:");
report("Contiguous, dense", rows);
