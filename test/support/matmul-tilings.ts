import type { Tiling } from "../../lib/ops/matmul/request.js";

export { ForcedTiling, type Tiling } from "../../lib/ops/matmul/request.js";

const combine = (family: Tiling["family"], rows: number[], columns: number[], splits: number[]): Tiling[] =>
  rows.flatMap((rows) =>
    columns.flatMap((columns) => splits.map((splits) => ({ family, rows, columns, splits }))),
  );

const CLUSTER_SIZES = [1, 2, 3, 4, 6, 8];
const PORTABLE_SPLITS = [1, 2, 3, 4, 6, 8, 12, 16, 32, 64];

const multiples = (unit: number, least: number, most: number) =>
  Array.from({ length: (most - least) / unit + 1 }, (_, i) => least + i * unit);
const varied = (tilings: Tiling[], details: Partial<Tiling>) =>
  tilings.map((tiling) => ({ ...tiling, ...details }));

/** The clustered kernel has thousands of tilings. These have each height, width, cluster and depth of a step. */
const CLUSTERED = [
  ...combine("clustered", [16, 64, 128], [64, 128], CLUSTER_SIZES),
  ...combine("clustered", multiples(8, 8, 136), [48, 104], [1, 2]),
  ...varied(combine("clustered", multiples(16, 144, 192), [64, 176], [1, 3]), { exclusive: true }),
  ...varied(combine("clustered", [24, 136], multiples(8, 8, 256), [1]), { exclusive: true }),
  ...varied(combine("clustered", [64, 136], [48, 128, 224], [1]), { exclusive: true, paired: true }),
  ...varied(combine("clustered", [8, 40], [24, 64, 128], [1, 2, 4]), { panels: 2 }),
  ...varied(combine("clustered", [8, 40], [32, 72, 128], [1, 2]), { panels: 4, exclusive: true }),
];

/** The tilings that cuda/ops/matmul/plan.cc may choose. */
export const TILINGS = {
  persistent: combine("persistent", [128], [128, 192, 256], [1, 2]),
  clustered: CLUSTERED,
  dots: combine("dots", [4, 8], [8], [1]),
  mma: combine("mma", [16, 64, 128], [128], PORTABLE_SPLITS),
  scalar: combine("scalar", [16, 64, 128], [128], PORTABLE_SPLITS),
};
