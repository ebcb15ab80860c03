/** The work of scripts/bench/lines.ts. Each case is one call of ours, and the PyTorch expression that does the same. */
import { captureGraph, scope, synchronize, Tensor, type DType } from "node-kernels";
import * as ops from "node-kernels/ops";
import { medianMs } from "../harness.js";

/** `x` is random; `w` is a vector as long as its rows, `half` one of half that length, and `i` zeros shaped as `x`. */
type Inputs = Record<"x" | "w" | "half" | "i" | "ids", Tensor>;

const CALLS = {
  copy: [({ x }) => x.clone(), "x.clone()"],
  sum: [({ x }) => ops.sum(x, -1), "x.sum(-1)"],
  "sum of all": [({ x }) => ops.sum(x), "x.sum()"],
  "sum of columns": [({ x }) => ops.sum(x, 0), "x.sum(0)"],
  mean: [({ x }) => ops.mean(x, -1), "x.mean(-1)"],
  max: [({ x }) => ops.max(x, -1), "x.max(-1)"],
  "max of all": [({ x }) => ops.max(x), "x.max()"],
  "max of columns": [({ x }) => ops.max(x, 0), "x.max(0)"],
  argmax: [({ x }) => ops.argmax(x, -1), "x.argmax(-1)"],
  cumsum: [({ x }) => ops.cumsum(x, -1), "x.cumsum(-1)"],
  softmax: [({ x }) => ops.softmax(x, -1), "x.softmax(-1)"],
  "softmax of columns": [({ x }) => ops.softmax(x, 0), "x.softmax(0)"],
  logSoftmax: [({ x }) => ops.logSoftmax(x, -1), "x.log_softmax(-1)"],
  layerNorm: [({ x, w }) => ops.layerNorm(x, { weight: w, bias: w }), "F.layer_norm(x, w.shape, w, w)"],
  rmsNorm: [({ x, w }) => ops.rmsNorm(x, { weight: w }), "F.rms_norm(x, w.shape, w)"],
  normalize: [({ x }) => ops.normalize(x), "F.normalize(x)"],
  rope: [
    ({ x, half }) => ops.rope(x, half, half),
    "x * w + torch.cat([-(p := x.chunk(2, -1))[1], p[0]], -1) * w",
  ],
  embedding: [({ x, ids }) => ops.embedding(ids, x), "F.embedding(ids, x)"],
  indexSelect: [({ x, ids }) => ops.indexSelect(x, 0, ids), "x.index_select(0, ids)"],
  gather: [({ x, i }) => ops.gather(x, 1, i), "x.gather(1, i)"],
  scatter: [({ x, i }) => ops.scatter(x, 1, i, x), "x.scatter(1, i, x)"],
  sort: [({ x }) => ops.sort(x), "x.sort(stable=True)"],
  "top 8": [({ x }) => ops.topk(x, 8), "x.topk(8)"],
  "top 10": [({ x }) => ops.topk(x, 10), "x.topk(10)"],
  "top 50": [({ x }) => ops.topk(x, 50), "x.topk(50)"],
  "top 1000": [({ x }) => ops.topk(x, 1000), "x.topk(1000)"],
} satisfies Record<string, [(inputs: Inputs) => unknown, string]>;

export interface LineCase {
  call: keyof typeof CALLS;
  shape: [number, number];
  dtype: DType;
  /** A small case times calls from the host, one after another. A large one times the GPU. */
  isSmall?: boolean;
}

const casesOf = (calls: LineCase["call"][], dtype: DType, ...shapes: [number, number][]): LineCase[] =>
  shapes.flatMap((shape) => calls.map((call) => ({ call, shape, dtype })));

export const REDUCTIONS: LineCase["call"][] = [
  "sum",
  "sum of all",
  "sum of columns",
  "max",
  "max of all",
  "max of columns",
];
export const NORMS: LineCase["call"][] = ["softmax", "logSoftmax", "layerNorm", "rmsNorm", "normalize"];

/** The first is the copy whose bandwidth the others are held to. */
export const CASES: LineCase[] = [
  ...casesOf(
    ["copy", ...REDUCTIONS, ...NORMS, "softmax of columns", "cumsum", "rope", "embedding"],
    "bfloat16",
    [32768, 4096],
  ),
  ...casesOf([...REDUCTIONS, "softmax", "layerNorm"], "float32", [16384, 4096]),
  ...casesOf(["sum", "max", "softmax", "layerNorm"], "float16", [1048576, 128], [349525, 384], [8192, 16384]),
  ...casesOf(["argmax", "softmax"], "bfloat16", [2560, 50257], [1024, 151936]),
  ...casesOf(["top 10"], "float32", [1, 1e6], [64, 1e6]),
  ...casesOf(["top 50"], "float32", [1, 151936], [64, 151936]),
  ...casesOf(["top 8"], "bfloat16", [16384, 128], [4096, 4096]),
  ...casesOf(["top 1000", "sort"], "float32", [1, 1e6], [64, 151936]),
  ...casesOf(
    Object.keys(CALLS).filter((call) => !/copy|000|top [15]0| of /.test(call)) as LineCase["call"][],
    "float32",
    [8, 64],
  ).map((small) => ({ ...small, isSmall: true })),
];

export const expressionOf = ({ call }: LineCase): string => CALLS[call][1];
export const nameOf = ({ call, shape, dtype }: LineCase): string => `${call}, ${dtype} [${shape.join(", ")}]`;

/** Microseconds a call. */
export function timeCase({ call, shape, dtype, isSmall }: LineCase): Promise<number> {
  return scope(async () => {
    const inputs: Inputs = {
      x: Tensor.randn(shape, { dtype, seed: 1 }),
      w: Tensor.randn([shape[1]], { dtype, seed: 2 }),
      half: Tensor.randn([shape[1] >> 1], { dtype, seed: 3 }),
      i: Tensor.zeros(isSmall ? shape : [], { dtype: "int64" }),
      ids: Tensor.from(
        Int32Array.from(
          { length: call === "embedding" || isSmall ? shape[0] : 0 },
          (_, i) => shape[0] - 1 - i,
        ),
      ),
    };
    const run: (inputs: Inputs) => unknown = CALLS[call][0];
    const count = isSmall ? 2000 : 10;
    const repeat = () => {
      for (let i = 0; i < count; i++) {
        const result = run(inputs) as Tensor | ops.ValuesAndIndices;
        if (result instanceof Tensor) result.dispose();
        else for (const tensor of [result.values, result.indices]) tensor.dispose();
      }
    };
    using graph = isSmall ? undefined : captureGraph(repeat);
    const milliseconds = await medianMs(isSmall ? 9 : 3, () => {
      if (graph) graph.replay();
      else repeat();
      return synchronize();
    });
    return (1000 * milliseconds) / count;
  });
}
