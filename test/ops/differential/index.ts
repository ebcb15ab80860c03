/**
 * Differential tests against PyTorch, on the CPU and on the GPU.
 *
 *     differential("sums", {
 *       sum: (random) => times(20, () => ({
 *         inputs: { x: { shape: random.shape(3), dtype: random.pick(FLOATS), view: random.pick(VIEWS) } },
 *         torch: "x.sum(1)",
 *         run: ({ x }) => sum(x, 1),
 *       })),
 *     });
 *
 * A case passes if its results have PyTorch's dtypes, shapes and values, and the same bits when it runs again. If
 * PyTorch refuses a case, `run` must throw a `KernelError`. Call this once in a file: each call starts Python.
 */
import { KernelError, scope, Tensor, type DeviceName, type DType } from "node-kernels";
import { beforeAll, describe, expect, test } from "vitest";
import { describeEachDevice } from "../../support/gpu.js";
import { generate, place, Random, type Input } from "./inputs.js";
import { askPyTorch, bytesOf, type Answer } from "./reference.js";

export * from "./inputs.js";

export interface Case {
  inputs: Record<string, Input>;
  /** A Python expression over the inputs' names, `torch` and `F`, that gives a tensor or a tuple of them. */
  torch: string;
  /** Gets fresh inputs each time, so it may overwrite them. */
  run(inputs: Record<string, Tensor>, device: DeviceName): Tensor | Tensor[];
  /** A float may differ by `atol + rtol * |expected|`. Both default by dtype. Integers must be equal. */
  atol?: number;
  rtol?: number;
}

export const times = <T>(count: number, make: (index: number) => T): T[] =>
  Array.from({ length: count }, (_, index) => make(index));

/** For results that involve no rounding. */
export const EXACT = { atol: 0, rtol: 0 };

/** The defaults of `torch.testing.assert_close`, as [atol, rtol]. */
const TOLERANCES: Partial<Record<DType, [number, number]>> = {
  float64: [1e-7, 1e-7],
  float32: [1e-5, 1.3e-6],
  float16: [1e-5, 1e-3],
  bfloat16: [1e-5, 1.6e-2],
};

async function compare(actual: Tensor, expected: Tensor, limits: Case): Promise<void> {
  const kindOf = ({ dtype, shape }: Tensor) => `${dtype} [${shape.join()}]`;
  if (kindOf(actual) !== kindOf(expected)) throw new Error(`got ${kindOf(actual)}, not ${kindOf(expected)}`);
  const defaults = TOLERANCES[expected.dtype];
  const [atol, rtol] = defaults ? [limits.atol ?? defaults[0], limits.rtol ?? defaults[1]] : [0, 0];
  const [ours, theirs] = await Promise.all([actual.toArray(), expected.toArray()]);
  const wrong: number[] = [];
  for (let i = 0; i < theirs.length; i++) {
    if (ours[i] === theirs[i] || Object.is(ours[i], theirs[i])) continue;
    const close =
      Number.isFinite(theirs[i]) && Math.abs(ours[i] - theirs[i]) <= atol + rtol * Math.abs(theirs[i]);
    if (!close) wrong.push(i);
  }
  const examples = wrong.slice(0, 3).map((i) => `[${i}] is ${ours[i]}, not ${theirs[i]}`);
  if (wrong.length > 0) throw new Error(`${wrong.length} of ${theirs.length} differ: ${examples.join("; ")}`);
}

async function check(item: Case, sources: Record<string, Tensor>, answer: Answer, device: DeviceName) {
  const run = () => {
    const placed = Object.entries(sources).map(([name, source]) => [
      name,
      place(source, device, item.inputs[name]!.view),
    ]);
    return [item.run(Object.fromEntries(placed), device)].flat();
  };
  if (answer.error !== undefined) {
    expect(run, `PyTorch says: ${answer.error}`).toThrow(KernelError);
    return;
  }
  const [first, second] = [run(), run()];
  expect(first.length, "the number of results").toBe(answer.outputs.length);
  for (const [i, expected] of answer.outputs.entries()) {
    expect(first[i]!.device).toBe(device);
    await compare(first[i]!, expected, item);
    const repeats = (await bytesOf(first[i]!)).equals(await bytesOf(second[i]!));
    if (!repeats) throw new Error("a second call gave other bits");
  }
}

function labelOf({ torch, inputs }: Case): string {
  const described = Object.entries(inputs).map(
    ([name, { dtype = "float32", shape, view = "contiguous" }]) =>
      `${name}: ${view} ${dtype} [${shape.join()}]`,
  );
  return `${torch} with ${described.join(", ")}`;
}

/** Each group becomes one test for each device, and reports its failing cases together. */
export function differential(name: string, groups: Record<string, (random: Random) => Case[]>): void {
  describe(name, () => {
    const prepared: { group: string; item: Case; sources: Record<string, Tensor> }[] = [];
    let answers: Answer[];

    beforeAll(async () => {
      for (const [group, makeCases] of Object.entries(groups)) {
        // Seeded by name, so that changing one group leaves the others' cases as they are.
        const random = new Random(Buffer.from(group).reduce((seed, byte) => Math.imul(seed, 31) + byte, 0));
        for (const item of makeCases(random)) {
          const sources = Object.entries(item.inputs).map(([key, input]) => [key, generate(input, random)]);
          prepared.push({ group, item, sources: Object.fromEntries(sources) });
        }
      }
      answers = await askPyTorch(
        prepared.map(({ item, sources }) => ({ expression: item.torch, inputs: sources })),
      );
    });

    describeEachDevice("as PyTorch", (device) => {
      test.each(Object.keys(groups))("%s", async (wanted) => {
        const failures: string[] = [];
        for (const [index, { group, item, sources }] of prepared.entries()) {
          if (group !== wanted) continue;
          await scope(async () => check(item, sources, answers[index]!, device)).catch((error) =>
            failures.push(`${labelOf(item)}: ${error.message}`),
          );
        }
        if (failures.length > 0)
          expect.fail(`${failures.length} cases failed:\n${failures.slice(0, 15).join("\n")}`);
      });
    });
  });
}
