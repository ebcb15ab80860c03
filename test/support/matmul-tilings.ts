import type { Tiling } from "../../lib/ops/matmul/request.js";

export { ForcedTiling, type Tiling } from "../../lib/ops/matmul/request.js";

const combine = (family: Tiling["family"], rows: number[], columns: number[], splits: number[]): Tiling[] =>
  rows.flatMap((rows) =>
    columns.flatMap((columns) => splits.map((splits) => ({ family, rows, columns, splits }))),
  );

const CLUSTER_SIZES = [1, 2, 3, 4, 6, 8];
const PORTABLE_SPLITS = [1, 2, 3, 4, 6, 8, 12, 16, 32, 64];

/** Every tiling that cuda/ops/matmul/plan.cc may choose. */
export const TILINGS = {
  persistent: combine("persistent", [128], [128, 192, 256], [1, 2]),
  clustered: [
    ...combine("clustered", [16, 32, 64, 96, 128], [64, 128], CLUSTER_SIZES),
    ...combine("clustered", [16, 32, 64, 96, 128, 160], [64, 128], CLUSTER_SIZES).map((tiling) => ({
      ...tiling,
      exclusive: true,
    })),
  ],
  dots: combine("dots", [4, 8], [8], [1]),
  mma: combine("mma", [16, 64, 128], [128], PORTABLE_SPLITS),
  scalar: combine("scalar", [16, 64, 128], [128], PORTABLE_SPLITS),
};
