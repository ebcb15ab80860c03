// Every family against transformers, on checkpoints that transformers itself makes and saves.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { loadModel } from "node-kernels/llm";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { readConfig } from "../../lib/llm/checkpoint/config.js";
import { fitsMegakernel } from "../../lib/llm/engine/fit.js";
import { openExecutor } from "../../lib/llm/executor/open-executor.js";
import { describeModel } from "../../lib/llm/families/index.js";
import { findModel } from "../../lib/llm/find-model.js";
import { median } from "../../scripts/bench/harness.js";
import { randomTokens } from "../../scripts/bench/support/random-model.js";
import { describeEachDevice } from "../support/gpu.js";
import { runTransformers } from "../support/python.js";
import { mean, relativeError } from "./cases.js";
import { FAMILY_CASES, ODD_HEAD_CASES, TOKENS } from "./family-cases.js";
import { useFolders } from "./models.js";
import { splitLogits } from "./shares.js";

const root = useFolders()();
const tokens = randomTokens(TOKENS, 211);
const cases = FAMILY_CASES.map((entry, index) => ({ ...entry, folder: join(root, String(index)) }));
const oddCases = ODD_HEAD_CASES.map((entry, index) => ({ ...entry, folder: join(root, `odd-${index}`) }));

beforeAll(async () => {
  for (const { folder, ...request } of [...cases, ...oddCases]) {
    mkdirSync(folder);
    writeFileSync(join(folder, "request.json"), JSON.stringify({ ...request, tokens }));
  }
  await runTransformers(join(import.meta.dirname, "families.py"), [root]);
});

/** Gives the error of the logits that follow the first `length` tokens. */
function errorsIn(folder: string) {
  const exact = new Float32Array(new Uint8Array(readFileSync(join(folder, "logits.f32"))).buffer);
  return (logits: Float32Array, length: number) =>
    relativeError(logits, exact.subarray((length - 1) * logits.length, length * logits.length));
}

describe.each(cases)("$name", ({ name, folder, config, maxContext }) => {
  test("has the same spec from the published config and from the one that transformers saves", async () => {
    const { spec } = await readConfig(folder, maxContext);
    expect({ ...spec, stopTokens: [] }).toEqual({
      ...describeModel(config, "config", maxContext),
      stopTokens: [],
    });
  });

  test("has the same logits when it is split over two ranks", async () => {
    expect(errorsIn(folder)(await splitLogits(folder, 2, tokens.slice(0, 30), maxContext), 30)).toBeLessThan(
      1e-4,
    );
  });

  describeEachDevice("logits", (device) => {
    // A GPU rounds to 16 bits. Where two experts nearly tie it may then pick the other, and that token's error is
    // up to ten times the usual. So a mixture's typical error is bounded.
    const typical = name.includes("experts") ? median : mean;
    const check = (errors: number[]) =>
      device === "cpu"
        ? expect(Math.max(...errors)).toBeLessThan(1e-4)
        : expect(typical(errors)).toBeLessThan(0.05);

    test("match through loadModel, after prefill, in decoding and after going back", async () => {
      using model = await loadModel(folder, { device, maxContext });
      const errorOf = errorsIn(folder);
      const errors = [];
      for (const length of [1, 2, 61, 62, 63, 64, 65, 66, TOKENS, 33])
        errors.push(errorOf(await model.logits(tokens.slice(0, length)), length));
      check(errors);
    });

    test("match closely with an 8-bit KV cache", async () => {
      using model = await loadModel(folder, { device, maxContext, kvCache: "int8" });
      const errorOf = errorsIn(folder);
      const errors = [];
      for (const length of [63, 64, 65, 66, TOKENS])
        errors.push(errorOf(await model.logits(tokens.slice(0, length)), length));
      expect(mean(errors)).toBeLessThan(0.06);
      expect(mean(errors), "the rounding to 8 bits").toBeGreaterThan(1e-4);
    });

    test("match in any batch, over pages and slots that held NaN", async () => {
      const found = await findModel(folder, { maxContext }, async () => undefined);
      const weights = await found.openWeights();
      const { executor } = await openExecutor(
        { ...found.spec, predictor: undefined },
        weights,
        device,
        4,
        () => undefined,
      );
      onTestFinished(() => (executor.dispose(), weights.close()));
      const errorOf = errorsIn(folder);
      const run = async (segments) => {
        using logits = await executor.step(segments);
        return await logits.toArray();
      };
      const owners = [0, 1, 2].map((slot) => ({ slot, pages: [7 - slot, slot] }));

      const chunks = fc.array(fc.integer({ min: 0, max: 30 }), { minLength: 3, maxLength: 3 });
      const property = fc.asyncProperty(fc.array(chunks, { minLength: 3, maxLength: 3 }), async (steps) => {
        for (const tensor of executor.memory.flat()) tensor.fill(NaN);
        const positions = [0, 0, 0];
        const errors = [];
        for (const lengths of [...steps, [1, 1, 1]]) {
          const segments = owners
            .map((owner, index) => {
              const position = Math.min(positions[index], TOKENS - 1);
              const own = positions[index] < TOKENS ? tokens.slice(position, position + lengths[index]) : [];
              positions[index] += own.length;
              return { ...owner, position, tokens: own, outputs: Math.min(own.length, 2 * index) };
            })
            .filter((segment) => segment.tokens.length > 0);
          if (segments.length === 0) continue;
          const logits = await run(segments);
          const ends = segments.flatMap(({ position, tokens, outputs }) =>
            Array.from({ length: outputs }, (_, at) => position + tokens.length - outputs + at + 1),
          );
          expect(logits).toHaveLength(211 * ends.length);
          ends.forEach((end, row) => errors.push(errorOf(logits.subarray(211 * row, 211 * (row + 1)), end)));
        }
        if (errors.length > 0) check(errors);
      });
      await fc.assert(property, { seed: 1, numRuns: 6 });
    });
  });
});

describeEachDevice("padded heads", (device) => {
  test.each(oddCases)("$name has the logits of transformers", async ({ folder }) => {
    using model = await loadModel(folder, { device });
    const errors = [];
    for (const length of [40, 41, 42])
      errors.push(errorsIn(folder)(await model.logits(tokens.slice(0, length)), length));
    expect(mean(errors)).toBeLessThan(device === "cpu" ? 1e-4 : 0.05);
  });
});

test("the megakernel takes the dense models, apart from a few odd ones", () => {
  const left = cases.filter(
    ({ config, maxContext }) => !fitsMegakernel(describeModel(config, "config", maxContext)),
  );
  expect(left.map(({ name }) => name)).toEqual([
    "Llama with GELU, in float16",
    "Qwen3 with experts",
    "Qwen3 with stacked experts",
    "Qwen3.5",
    "Qwen3.5 with one tap and YaRN",
    "Qwen3.5 with experts and a vision tower",
    "Gemma 3",
  ]);
});
