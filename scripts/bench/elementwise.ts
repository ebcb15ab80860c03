// Elementwise ops beside PyTorch: small calls, and large ones against a copy. With `compile`, the fused chain is
// compared with `torch.compile` instead of eager calls.
import { synchronize, Tensor } from "node-kernels";
import { add, arange, cat, clamp, exp, fuse, gelu, lt, mul, silu, where } from "node-kernels/ops";
import { medianMs, report, requireGpu, runPeer, type Row } from "./harness.js";

requireGpu();

const [ROWS, COLUMNS, SMALL] = [32768, 4096, 1024];
const [a, b] = [Tensor.randn([SMALL]), Tensor.randn([SMALL])];
const mask = lt(a, b);
const x = Tensor.randn([ROWS, COLUMNS], { dtype: "bfloat16" });
const g = Tensor.randn([COLUMNS], { dtype: "bfloat16" });
const turned = x.reshape([COLUMNS, ROWS]).transpose();
const images = Tensor.zeros([64, 512, 512, 3], { dtype: "uint8" });
const gate = fuse((value, gain) => mul(silu(add(mul(value, gain), 1)), value));
const GATE = "F.silu(x * g + 1) * x";

// Each case is named by the expression that PyTorch runs.
const SMALL_CALLS: Record<string, () => Tensor> = {
  "a + b": () => add(a, b),
  "a * 2.5": () => mul(a, 2.5),
  "a < b": () => lt(a, b),
  "a.exp()": () => exp(a),
  "F.gelu(a)": () => gelu(a),
  "a.clamp(0, 1)": () => clamp(a, 0, 1),
  "torch.where(mask, a, b)": () => where(mask, a, b),
  "torch.cat([a, b])": () => cat([a, b]),
  [`torch.arange(${SMALL}, device="cuda")`]: () => arange(SMALL),
};
const LARGE_CALLS: Record<string, () => Tensor> = {
  "x.clone()": () => x.clone(),
  [GATE]: () => gate(x, g),
  "x + g": () => add(x, g),
  "F.gelu(x)": () => gelu(x),
  "x + turned": () => add(x, turned),
  "torch.cat([x, x], 1)": () => cat([x, x], 1),
  "turned.contiguous()": () => turned.contiguous(),
  "torch.randn_like(x)": () => Tensor.randn(x.shape, { dtype: "bfloat16", seed: 1 }),
  "images.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)": () =>
    images.permute([0, 3, 1, 2]).to("float32"),
};

const jobs = [
  ...Object.entries(SMALL_CALLS).map(([expression, call]) => ({ expression, call, count: 5000 })),
  ...Object.entries(LARGE_CALLS).map(([expression, call]) => ({ expression, call, count: 20 })),
].map((job) => ({ ...job, compiles: job.expression === GATE && process.argv.includes("compile") }));
const peers = await runPeer<number[]>(
  "elementwise.py",
  JSON.stringify({ sizes: [ROWS, COLUMNS, SMALL], jobs }),
);

const rows: Row[] = [];
for (const [index, { expression, call, count, compiles }] of jobs.entries()) {
  const milliseconds = await medianMs(5, () => {
    for (let i = 0; i < count; i++) call().dispose();
    return synchronize();
  });
  const row = { work: expression, unit: "µs", ours: (milliseconds * 1000) / count, peer: peers[index] };
  if (expression === GATE) {
    const copy = rows.at(-1)!.ours;
    rows.push({
      ...row,
      work: `${expression}, fused${compiles ? " and compiled" : ""}`,
      bound: Math.min(copy / 0.9, row.peer!),
    });
  } else rows.push(expression in SMALL_CALLS ? { ...row, speedup: 2 } : row);
}
report("PyTorch", rows);
