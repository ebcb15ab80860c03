// One download by the built package. Plain JavaScript, as a TypeScript loader would add to memory and stalls.
import { statSync } from "node:fs";
import { join } from "node:path";
import { downloadModel } from "../../../dist/hub/model.js";

const start = performance.now();
let [last, stallMs, transferStallMs, peak, transferring] = [start, 0, 0, 0, false];
const timer = setInterval(() => {
  const stall = performance.now() - last - 1;
  stallMs = Math.max(stallMs, stall);
  if (transferring) transferStallMs = Math.max(transferStallMs, stall);
  peak = Math.max(peak, process.memoryUsage.rss());
  last = performance.now();
}, 1);

const onProgress = ({ loaded }) => (transferring ||= loaded > 0);
const folder = await downloadModel(process.argv[2], () => [["model.bin"]].values(), { onProgress });
clearInterval(timer);
const seconds = (performance.now() - start) / 1000;
const bytes = statSync(join(folder, "model.bin")).size;
console.log(JSON.stringify({ bytes, seconds, peakMib: peak / 2 ** 20, stallMs, transferStallMs }));
