// Opt-in: NODE_KERNELS_TEST_MODEL names the folder of a trained chat model.
import { randomUUID } from "node:crypto";
import { loadModel } from "node-kernels/llm";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { GREEDY_OPTIONS, REPEATING_TASKS } from "../../scripts/bench/support/tasks.js";
import { describeEachDevice } from "../support/gpu.js";
import { runNode } from "../support/process.js";
import { hasTransformers, mean, referenceFor, relativeError, STEPS } from "./cases.js";
import { collect } from "./models.js";

const folder = process.env.NODE_KERNELS_TEST_MODEL;
const QUESTION = "What is the capital of France?";
const user = (content: string) => ({ role: "user", content });

describeEachDevice("a trained model", (device) => {
  describe.runIf(folder)("in NODE_KERNELS_TEST_MODEL (skipped if that is not set)", () => {
    let model;
    beforeAll(async () => {
      model = await loadModel(folder, { device, maxContext: 2048 });
    });
    afterAll(() => model.dispose());

    test("answers a question, ends its turn, and reuses it in the next", async () => {
      const options = { ...GREEDY_OPTIONS, maxTokens: 500 };
      const first = await collect(model.chat([user(QUESTION)], options));
      const history = [user(QUESTION), { role: "assistant", content: first.text }];
      const second = await collect(model.chat([...history, user("What is the capital of Italy?")], options));
      console.log(JSON.stringify([first, second].map((answer) => ({ ...answer, ids: undefined }))));
      expect(first).toMatchObject({ reason: "stop", text: expect.stringContaining("Paris") });
      expect(second.text).toContain("Rome");
      expect(second.reusedTokens).toBeGreaterThan(first.promptTokens / 2);
    });

    test("copies a text with drafts as it does without", async () => {
      const copy = (speculate: boolean) => {
        model.reset();
        return collect(
          model.chat([user(REPEATING_TASKS["Edit code"])], { ...GREEDY_OPTIONS, maxTokens: 200, speculate }),
        );
      };
      const [plain, drafted] = [await copy(false), await copy(true)];
      expect(drafted.ids).toEqual(plain.ids);
      expect(drafted.acceptedTokens).toBeGreaterThan(0);
    });

    test("answers from the command line", async () => {
      const { code, stdout, stderr } = await runNode([
        "dist/cli/main.js",
        "generate",
        folder,
        QUESTION,
        "--temperature=0",
        `--device=${device}`,
      ]);
      console.log(stdout + stderr);
      expect({ code, stdout }).toEqual({ code: 0, stdout: expect.stringContaining("Paris") });
    });

    test.runIf(folder && hasTransformers())(
      "has the logits of transformers along a story of its own",
      async () => {
        const { ids: prompt } = model.tokenizer.encodeChat([
          user("Write a long story about a lighthouse keeper."),
        ]);
        const options = { maxTokens: STEPS, stopTokens: [], temperature: 0.7, topP: 0.9, seed: 1 };
        const { ids, text } = await collect(model.generate(prompt, options));
        const tokens = [...prompt, ...ids];
        const { logits, bfloat16Errors } = await referenceFor(folder, randomUUID(), tokens, {
          positions: STEPS + 1,
        });
        model.reset();
        const errors = [];
        for (let step = 0; step <= STEPS; step++) {
          const own = await model.logits(tokens.slice(0, prompt.length + step));
          errors.push(relativeError(own, logits.subarray(step * own.length, (step + 1) * own.length)));
        }
        console.log(`${text}\nMean error ${mean(errors)}; transformers' in bfloat16 ${mean(bfloat16Errors)}`);
        expect(mean(errors)).toBeLessThan(2 * mean(bfloat16Errors));
        expect(Math.max(...errors)).toBeLessThan(2 * Math.max(...bfloat16Errors));
      },
    );
  });
});
