import { loadModel } from "node-kernels/llm";
import { describe, expect, test } from "vitest";
import { describeGpu, hasGpu } from "../support/gpu.js";
import { CASES, hasTransformers, mean, prepareCase, relativeError, STEPS } from "./cases.js";
import { useFolders } from "./models.js";

describeGpu("logits", () => {
  const folder = useFolders();
  describe.runIf(hasGpu && hasTransformers())(
    "against transformers in float32 (skipped if Python does not have it)",
    () => {
      test.concurrent.each(CASES)("$name", async (spec) => {
        const path = folder();
        const { tokens, logits, bfloat16Errors } = await prepareCase(path, spec);
        using model = await loadModel(path, { maxContext: tokens.length });
        const errorAt = async (step: number) => {
          const exact = logits.subarray(step * model.vocabularySize, (step + 1) * model.vocabularySize);
          return relativeError(await model.logits(tokens.slice(0, spec.prompt + step)), exact);
        };

        // Each prompt is the last one plus a token, so all but the first are one step of the decode kernel.
        const errors = [];
        for (let step = 0; step <= STEPS; step++) errors.push(await errorAt(step));
        // Back to an earlier position, then prefill that carries on from decoding.
        const jumps = [];
        for (const step of [3, 4, 6, 9, 80, 81, STEPS]) jumps.push(await errorAt(step));

        const figures = [
          errors[0],
          mean(errors),
          Math.max(...errors, ...jumps),
          mean(bfloat16Errors),
          Math.max(...bfloat16Errors),
        ];
        console.log(
          `${spec.name}: first, mean, worst; transformers' bfloat16 mean, worst:`,
          ...figures.map((x) => x.toFixed(4)),
        );
        expect(errors[0]).toBeLessThan(2 * Math.max(bfloat16Errors[0], mean(bfloat16Errors)));
        expect(mean(errors)).toBeLessThan(2 * mean(bfloat16Errors));
        expect(Math.max(...errors, ...jumps)).toBeLessThan(2 * Math.max(...bfloat16Errors));
      });
    },
  );
});
