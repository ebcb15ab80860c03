// Keys that no query sees, and packed rows that no sequence owns.
import { getKernel, Tensor } from "node-kernels";
import { beforeAll, describe, expect, test } from "vitest";
import { hasGpu } from "../support/gpu.js";
import { DTYPES, floatsOf, int32, largestGap, seededRandom } from "./scenario.js";

const [dtype] = DTYPES;
const randn = (...shape: number[]) => Tensor.randn(shape, { dtype });

describe("attention on the default device", () => {
  let run;
  beforeAll(async () => void ({ run } = await getKernel("builtin:attention")));

  /** `spoil` sets the keys that no query sees. Whatever it sets them to, the output must not change a bit. */
  async function expectUnseen(q, k, v, options, spoil: (keys: Tensor, value: number) => void) {
    const expected = await floatsOf(run(q, k, v, options));
    for (const value of [NaN, Infinity]) {
      for (const keys of [k, v]) spoil(keys, value);
      expect(largestGap(await floatsOf(run(q, k, v, options)), expected)).toBe(0);
    }
  }

  describe.each(hasGpu ? ["auto", "portable"] : ["auto"])("on the %s path", (path) => {
    test.each(hasGpu ? [64, 72, 128, 256] : [24])(
      "ignores keys before every window, at head size %i",
      async (size) => {
        const random = seededRandom(size);
        const upTo = (most: number) => 1 + Math.floor(random() * most);
        for (const queries of [1, 3, upTo(100), upTo(700), upTo(700)]) {
          const [before, unseen] = [upTo(queries < 100 ? 3000 : 400), upTo(300)];
          const [k, v] = [0, 1].map(() => randn(2, unseen + before + queries, 2, size));
          const options = { window: [before, 0], path };
          await expectUnseen(randn(2, queries, 4, size), k, v, options, (keys, value) =>
            keys.slice(1, 0, unseen).fill(value),
          );
        }
      },
    );

    test("ignores packed keys before every window", async () => {
      const [k, v] = [0, 1].map(() => randn(1500, 2, 128));
      const options = {
        qOffsets: int32([0, 200, 330]),
        kvOffsets: int32([0, 700, 1500]),
        window: [99, 0],
        path,
      };
      await expectUnseen(randn(330, 2, 128), k, v, options, (keys, value) => {
        keys.slice(0, 0, 700 - 200 - 99).fill(value);
        keys.slice(0, 700, 1500 - 130 - 99).fill(value);
      });
    });

    test.each(hasGpu ? [64, 128, 256] : [24])(
      "ignores blocks that the mask leaves out, at head size %i",
      async (size) => {
        for (const causal of [false, true]) {
          const kept = [0, 1, 0, 1, 1, 0, 0, 1];
          const [k, v] = [0, 1].map(() => randn(1, 1000, 2, size));
          const blockMask = Tensor.from([[[kept, kept, kept]]], { dtype: "uint8" });
          await expectUnseen(randn(1, 300, 2, size), k, v, { blockMask, causal, path }, (keys, value) =>
            kept.forEach(
              (isKept, block) => isKept || keys.slice(1, 128 * block, 128 * block + 128).fill(value),
            ),
          );
        }
      },
    );

    test.each([
      [[2, 3, 4], 9, 5000],
      [[70, 140, 300], 333, 200],
      [[5, 5, 5], 8, 200],
    ])("clears the packed rows outside %j in tensors that it allocates", async (offsets, rows, keys) => {
      const [q, k, v] = [randn(rows, 4, 64), randn(2, keys, 2, 64), randn(2, keys, 2, 64)];
      const options = { qOffsets: int32(offsets), path };
      const given = [Tensor.empty(q.shape, { dtype }).fill(7), Tensor.empty([4, rows]).fill(7)];
      run(q, k, v, { ...options, out: given[0], logSumExp: given[1] });
      const [out, totals] = await Promise.all(given.map(floatsOf));
      // The next allocations get this memory.
      for (const tensor of given) tensor.fill(NaN).dispose();

      const allocated = await Promise.all(run(q, k, v, { ...options, logSumExp: true }).map(floatsOf));
      const isUsed = (row: number) => row >= offsets[0] && row < offsets[2];
      expect(out.every((value, i) => isUsed(Math.floor(i / 256)) || value === 7)).toBe(true);
      expect(allocated[0]).toEqual(out.map((value, i) => (isUsed(Math.floor(i / 256)) ? value : 0)));
      expect(allocated[1]).toEqual(totals.map((value, i) => (isUsed(i % rows) ? value : -Infinity)));
    });
  });
});
