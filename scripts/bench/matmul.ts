// `linear` through the public API, beside PyTorch's, which is cuBLAS.
import { geometricMean, report, requireGpu, runPeer, type Row } from "./harness.js";
import { HELD_OUT, TUNED } from "./support/matmul-shapes.js";
import { methodFor, timeLayer, type Job } from "./support/matmul-timing.js";

requireGpu();
const layers = Object.entries({ ...TUNED, ...HELD_OUT });
const jobsFor = (extra: Partial<Job>, chosen = layers) =>
  chosen.map(([name, shape]) => ({ name, shape, ...extra }));
const plain = jobsFor({});
const withGelu = jobsFor({ gelu: true });
const float32 = jobsFor({ dtype: "float32" }, Object.entries(TUNED).slice(2));

const jobs = [...plain, ...withGelu, ...float32];
const peerTimes = await runPeer<number[]>("matmul.py", JSON.stringify(jobs.map(methodFor)));

async function compare(chosen: typeof jobs, path?: "portable"): Promise<Row[]> {
  const rows: Row[] = [];
  for (const job of chosen) {
    const work = `${job.name}: ${job.shape.join(", ")}`;
    rows.push({ work, unit: "µs", ours: await timeLayer(job, path), peer: peerTimes[jobs.indexOf(job)] });
  }
  return rows;
}

console.log("Shapes are rows, outputs, inputs; in bfloat16.");
const rows = await compare(plain);
const fewRows = rows.filter((_, i) => plain[i]!.shape[0] <= 128);
report("cuBLAS", [
  ...rows.map((row) => ({ ...row, speedup: 0.85 })),
  geometricMean("All, geometric mean", rows, 1),
  geometricMean("Those not tuned to", rows.slice(Object.keys(TUNED).length), 1),
  geometricMean("Those of up to 128 rows", fewRows, 1.2),
]);

for (const [title, chosen, speedup, path] of [
  ["With bias and GELU", withGelu, 1.2],
  ["The portable path, forced", plain, 0.55, "portable"],
  ["In float32", float32],
] as const) {
  console.log(`\n${title}:`);
  const rows = await compare(chosen, path);
  report("PyTorch", [...rows, geometricMean("Geometric mean", rows, speedup)]);
}
