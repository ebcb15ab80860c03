import { Tensor } from "node-kernels";
import { loadModel } from "node-kernels/llm";
import { afterEach, describe, expect, test, vi } from "vitest";
import { Decoder } from "../../lib/llm/engine/decoder.js";
import { MegakernelStint } from "../../lib/llm/engine/stint.js";
import { PromptLookup } from "../../lib/llm/scheduler/prompt-lookup.js";
import { randomTokens, writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { describeGpu, hasGpu } from "../support/gpu.js";
import { CASES, hasTransformers, mean, referenceFor, relativeError } from "./cases.js";
import { canVerify } from "./gpu-limits.js";
import { collect, tinyHybrid, useFolders } from "./models.js";

const SAMPLED = { temperature: 1, seed: 3, stopTokens: [] };
const [propose, decode] = [MegakernelStint.prototype.predict, Decoder.prototype.decode];

/** Leaves the guessing to the head, and gives it a turn at least every `steps`. */
function onlyPredict(steps: number) {
  vi.spyOn(PromptLookup.prototype, "hasGuess").mockReturnValue(false);
  vi.spyOn(Decoder.prototype, "decode").mockImplementation(function (run, most, wantsPause) {
    return decode.call(this, run, Math.min(most, steps), wantsPause);
  });
}

/** Makes the next token depend on little but the last, and the head pass that token through. */
function agreeable(tensors) {
  const hidden = tensors["mtp.norm.weight"].numel;
  const fill = (name: string, value: (index: number) => number) => {
    const { numel, shape, dtype } = tensors[name];
    tensors[name] = Tensor.from(
      Float32Array.from({ length: numel }, (_, i) => value(i)),
      { shape, dtype, device: "cpu" },
    );
  };
  for (const name of Object.keys(tensors))
    if (/(o|out|down)_proj/.test(name)) fill(name, (i) => Math.sin(i * i) / 20_000);
  fill("mtp.fc.weight", (i) => Number(i % (2 * hidden + 1) === 0));
  fill("mtp.pre_fc_norm_embedding.weight", () => 0);
  tensors["mtp.norm.weight"] = tensors["model.language_model.norm.weight"];
}

(canVerify(tinyHybrid()) ? describeGpu : describe.skip)("a multi-token prediction head", () => {
  const folder = useFolders();
  afterEach(() => vi.restoreAllMocks());

  describe.runIf(hasGpu && hasTransformers())(
    "against the layers of transformers (skipped if Python does not have it)",
    () => {
      test.each(CASES.filter(({ name }) => /small Qwen3\.5|0\.8B/.test(name)))(
        "$name",
        async ({ name, config, dtype, prompt: length }) => {
          const path = await writeRandomModel(folder(), config, { dtype });
          using model = await loadModel(path, { maxContext: length + 60 });
          const prompt = randomTokens(length, model.vocabularySize);
          // Top-k keeps the noise out of the logits.
          const options = { ...SAMPLED, topK: 200, maxTokens: 60 };
          const { ids } = await collect(model.generate(prompt, { ...options, speculate: false }));
          const text = [...prompt, ...ids];

          // The head runs, but the drafts are right up to each place in turn. So its cache is filled in every way.
          const drafts = [];
          onlyPredict(5);
          vi.spyOn(MegakernelStint.prototype, "predict").mockImplementation(async function (tokens, pages) {
            const { guesses } = await propose.call(this, tokens, pages);
            const vocabulary = predict.mock.lastCall[2];
            drafts.push({
              length: tokens.length,
              guesses,
              logits: (await this.decoder.logits.toArray()).slice(0, vocabulary),
            });
            const right = text.slice(tokens.length, tokens.length + 3);
            return {
              guesses: right.map((token, i) => (i === drafts.length % 4 ? Number(token === 0) : token)),
              cost: 0,
            };
          });
          const predict = vi.spyOn(Decoder.prototype, "predict");
          model.reset();
          expect((await collect(model.generate(prompt, options))).ids).toEqual(ids);
          expect(drafts.length).toBeGreaterThan(15);

          const wanted = { drafts: drafts.map(({ length, guesses }) => [length, guesses.slice(0, -1)]) };
          const { logits, bfloat16Errors } = await referenceFor(path, [config, dtype], text, wanted);
          const errors = drafts.map((draft, i) =>
            relativeError(draft.logits, logits.subarray(i * model.vocabularySize)),
          );
          console.log(`${name}: the head's mean error ${mean(errors)}; in bfloat16 ${mean(bfloat16Errors)}`);
          expect(mean(errors)).toBeLessThan(2 * mean(bfloat16Errors));
          expect(Math.max(...errors)).toBeLessThan(2 * Math.max(...bfloat16Errors));
        },
      );
    },
  );

  test.each([{ stopTokens: [] }, SAMPLED, { ...SAMPLED, topK: 20, topP: 0.9, repetitionPenalty: 1.1 }])(
    "that agrees with its model has most guesses accepted, and changes no token, with %o",
    async (sampling) => {
      // Enough layers for the head to be cheap beside them.
      const layer_types = Array(8).fill(["linear_attention", "full_attention"]).flat();
      const config = tinyHybrid({ num_hidden_layers: 16, layer_types });
      using model = await loadModel(await writeRandomModel(folder(), config, { edit: agreeable }), {
        maxContext: 200,
      });
      const [prompt, options] = [randomTokens(20, 300), { ...sampling, maxTokens: 150 }];
      const plain = await collect(model.generate(prompt, { ...options, speculate: false }));
      onlyPredict(20);
      const drafted = await collect(model.generate(prompt, options));
      expect(drafted.ids).toEqual(plain.ids);
      expect(drafted.acceptedTokens).toBeGreaterThan(75);
    },
  );

  test.each([
    ["is incomplete", (tensors) => delete tensors["mtp.norm.weight"]],
    ["is quantised", (tensors) => (tensors["mtp.fc.weight"] = tensors["mtp.fc.weight"].to("int8"))],
    ["is damaged", (tensors) => (tensors["mtp.fc.weight"] = tensors["mtp.fc.weight"].clone().fill(NaN))],
  ])("that %s makes no guesses, and does no harm", async (_, edit) => {
    const answer = async (options) => {
      using model = await loadModel(await writeRandomModel(folder(), tinyHybrid(), options), {
        maxContext: 100,
      });
      return await collect(model.generate([1, 2, 3], { ...SAMPLED, maxTokens: 40 }));
    };
    onlyPredict(5);
    const [whole, edited] = [await answer({}), await answer({ edit })];
    expect(whole.draftedTokens).toBeGreaterThan(0);
    expect(edited).toMatchObject({ ids: whole.ids, draftedTokens: 0 });
  });
});
