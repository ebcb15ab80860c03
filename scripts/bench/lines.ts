// Reductions, softmax, norms, indexing and top-k beside PyTorch. With `compile`, the reductions and norms are compared
// with `torch.compile` instead of eager calls.
import { report, requireGpu, runPeer, type Row } from "./harness.js";
import { CASES, expressionOf, nameOf, NORMS, REDUCTIONS, timeCase } from "./support/line-cases.js";

requireGpu();
const compiles = process.argv.includes("compile");
const isReduction = (call: string) => [...REDUCTIONS, "argmax"].includes(call);
const isStreaming = (call: string) => isReduction(call) || (NORMS as string[]).includes(call);

const jobs = CASES.map((item) => ({
  ...item,
  expression: expressionOf(item),
  compiles: compiles && !item.isSmall && isStreaming(item.call),
}));
const peers = await runPeer<number[]>("lines.py", JSON.stringify(jobs));

const rows: Row[] = [];
// From the first copy. Those of some other sizes are slower, which would flatter the ops.
let bytesPerMicrosecond: number | undefined;
for (const [index, item] of CASES.entries()) {
  const row = { work: nameOf(item), unit: "µs", ours: await timeCase(item), peer: peers[index] };
  const bytes = item.shape[0] * item.shape[1] * (item.dtype === "float32" ? 4 : 2);
  const copy = bytes / (bytesPerMicrosecond ??= bytes / row.ours);
  if (item.isSmall || item.call.startsWith("top")) rows.push({ ...row, speedup: 2 });
  else if (!isStreaming(item.call)) rows.push(row);
  else {
    // A reduction only reads, so it moves half as many bytes as a copy.
    const atCopyBandwidth = isReduction(item.call) ? copy / 2 : copy;
    rows.push({ ...row, bound: Math.min(atCopyBandwidth / 0.9, compiles ? row.peer! : Infinity) });
  }
}
report(compiles ? "torch.compile" : "PyTorch", rows);
