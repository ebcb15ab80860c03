// Times the tilings of some shapes, to check or refit the cost model in cuda/ops/matmul/cost.cc.
// Arguments: kernel families, such as `mma` (by default Hopper's), and shapes, such as `64,6144,4096`.
import { devices, KernelError, scope } from "node-kernels";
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
const nameOf = ({ family, rows, columns, splits, panels = 1, exclusive, paired }: Tiling) =>
  `${family} ${rows}×${columns}×${64 * panels}/${splits}${exclusive ? " exclusive" : ""}${paired ? " paired" : ""}`;

/** The clustered kernel's tilings that leave little of their last wave of blocks empty. */
function* clusteredTilings([rows, outputs]: LayerShape): Generator<Tiling> {
  const { multiprocessors } = devices()[0]!;
  const counts = [Math.ceil(rows / 192), Math.ceil(rows / 136), 2, 4, 8];
  const roundUp = (height: number, unit = height > 136 ? 16 : 8) => Math.ceil(height / unit) * unit;
  for (const height of new Set(
    counts.map((count) => roundUp(rows / count)).filter((height) => height <= 192),
  ))
    for (let columns = 8; columns <= 256; columns += 8)
      for (const splits of [1, 2, 3, 4, 6, 8]) {
        const waves = (Math.ceil(rows / height) * Math.ceil(outputs / columns) * splits) / multiprocessors;
        if (waves < 0.7 * Math.ceil(waves) || (waves > 1 && (splits > 1 || columns < 96))) continue;
        for (const panels of [1, 2, 4])
          for (const exclusive of [false, true])
            for (const paired of [false, true])
              yield { family: "clustered", rows: height, columns, splits, panels, exclusive, paired };
      }
}

for (const shape of given.length > 0 ? given : Object.values(TUNED)) {
  await scope(async () => {
    const layer = new Layer({
      shape,
      dtype: named.includes("scalar") || named.includes("dots") ? "float32" : "bfloat16",
    });
    const times: [string, number][] = [
      ["chosen", await layer.time(named.includes("mma") ? "portable" : "auto")],
    ];
    for (const tiling of families.flatMap((family) =>
      family === "clustered" ? [...clusteredTilings(shape)] : TILINGS[family],
    )) {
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
