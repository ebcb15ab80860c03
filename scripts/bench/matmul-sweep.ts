// Times every tiling of some shapes, to check or refit the cost model in cuda/ops/matmul/cost.cc.
// Arguments: kernel families, such as `mma` (by default Hopper's), and shapes, such as `64,6144,4096`.
import { KernelError, scope } from "node-kernels";
import { ForcedTiling, TILINGS, type Tiling } from "../../test/support/matmul-tilings.js";
import { requireGpu } from "./harness.js";
import { TUNED, type LayerShape } from "./support/matmul-shapes.js";
import { Layer } from "./support/matmul-timing.js";

requireGpu();
const words = process.argv.slice(2);
const named = words.filter((word): word is keyof typeof TILINGS => word in TILINGS);
const given = words
  .filter((word) => !(word in TILINGS))
  .map((word) => word.split(",").map(Number) as unknown as LayerShape);
const families = named.length > 0 ? named : (["persistent", "clustered"] as const);
const nameOf = ({ family, rows, columns, splits, exclusive }: Tiling) =>
  `${family} ${rows}×${columns}/${splits}${exclusive ? " exclusive" : ""}`;

for (const shape of given.length > 0 ? given : Object.values(TUNED)) {
  await scope(async () => {
    const layer = new Layer({
      shape,
      dtype: named.includes("scalar") || named.includes("dots") ? "float32" : "bfloat16",
    });
    const times: [string, number][] = [
      ["chosen", await layer.time(named.includes("mma") ? "portable" : "auto")],
    ];
    for (const tiling of families.flatMap((family) => TILINGS[family])) {
      try {
        times.push([nameOf(tiling), await layer.time(new ForcedTiling(tiling) as never)]);
      } catch (error) {
        // A tiling that does not fit the shape is refused.
        if (!(error instanceof KernelError && error.code === "INVALID_ARGUMENT")) throw error;
      }
    }
    const ranked = times.sort((a, b) => a[1] - b[1]).map(([name, time]) => `${name}: ${time.toFixed(1)}`);
    console.log(`${shape.join(", ")}, in µs\n  ${ranked.join(", ")}`);
  });
}
