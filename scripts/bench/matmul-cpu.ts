// `linear` on the CPU, beside PyTorch's on the same cores.
import { scope, Tensor } from "node-kernels";
import { linear } from "node-kernels/ops";
import { geometricMean, medianMs, report, runPeer, type Row } from "./harness.js";

const ROUNDS = 9;
const SHAPES = [
  [1024, 1024, 1024],
  [512, 1536, 384],
  [512, 384, 1536],
  [128, 3072, 768],
  [16, 1536, 384],
  [8, 2048, 2048],
  [1, 4096, 4096],
] as const;

console.log("Shapes are rows, outputs, inputs.");
for (const dtype of ["float32", "bfloat16"] as const) {
  const peerTimes = await runPeer<number[]>(
    "matmul_cpu.py",
    JSON.stringify({ shapes: SHAPES, dtype, rounds: ROUNDS }),
  );
  const rows: Row[] = [];
  for (const [i, shape] of SHAPES.entries()) {
    const ms = await scope(() => {
      const [x, weight] = [shape[0], shape[1]].map((size) =>
        Tensor.randn([size, shape[2]], { dtype, device: "cpu" }),
      );
      return medianMs(ROUNDS, () => linear(x!, weight!).dispose());
    });
    rows.push({
      work: `${shape.join(", ")} in ${dtype}`,
      unit: "µs",
      ours: ms * 1000,
      peer: peerTimes[i],
      speedup: 0.5,
    });
  }
  report("PyTorch", [...rows, geometricMean("Geometric mean", rows, 0.5)]);
}
