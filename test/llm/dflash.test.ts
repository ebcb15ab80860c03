import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { memoryStats, type DeviceName } from "node-kernels";
import { loadModel } from "node-kernels/llm";
import { argmax } from "node-kernels/ops";
import { afterEach, describe, expect, test, vi } from "vitest";
import { DFlash } from "../../lib/llm/dflash/dflash.js";
import { openExecutor } from "../../lib/llm/executor/open-executor.js";
import { findModel } from "../../lib/llm/find-model.js";
import { BlockDrafts } from "../../lib/llm/scheduler/drafting.js";
import { ensurePackages } from "../../lib/toolchain/packages.js";
import { randomTokens, writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { describeEachDevice, describeGpu } from "../support/gpu.js";
import { useHub } from "../support/hub/index.js";
import { runTransformers } from "../support/python.js";
import { relativeError } from "./cases.js";
import { collect, failure, tinyHybrid, tinyLlama, useFolders } from "./models.js";

const folder = useFolders();
const [LINEAR, FULL, SLIDING] = ["linear_attention", "full_attention", "sliding_attention"];
const LLAMA = tinyLlama({ num_hidden_layers: 4 });
const HYBRID = tinyHybrid({ num_hidden_layers: 4, layer_types: [LINEAR, FULL, LINEAR, FULL] });
const OWN = { mask_token_id: 290, target_layer_ids: [2, 0] };

function writeDrafter(changes = {}, edit = undefined) {
  const config = {
    ...tinyLlama({ num_attention_heads: 4, num_key_value_heads: 2, head_dim: 16 }),
    ...{ model_type: "qwen3", architectures: ["DFlashDraftModel"], num_target_layers: 4, dflash_config: OWN },
    ...changes,
  };
  return writeRandomModel(folder(), config, { edit });
}

const { guess } = DFlash.prototype;

/** Random weights guess wrongly. This runs the drafter, notes its logits, and then guesses from `truth` instead. */
function guessFrom(truth: number[]) {
  const blocks = [];
  vi.spyOn(DFlash.prototype, "guess").mockImplementation(async function (token, place, count) {
    using logits = await this.logits(token, place, count);
    using best = argmax(logits, 1);
    expect(await guess.call(this, token, place, count)).toEqual(Array.from(await best.toArray(), Number));
    const known = place.position + 1;
    blocks.push({ known, count, logits: await logits.toArray() });
    const right = [15, 9, 0, 15, 5, 1][blocks.length % 6];
    return truth.slice(known, known + count).map((id, at) => (at === right ? (id + 1) % 256 : id));
  });
  return blocks;
}
afterEach(() => void vi.restoreAllMocks());

describeEachDevice("a DFlash drafter", (device: DeviceName) => {
  const load = (target: string, drafter?: string) =>
    loadModel(target, { device, drafter, sequences: 2, maxContext: 160 });
  const tolerance = device === "cpu" ? 2e-4 : 0.3;

  test(
    "has the logits of the dflash package, after drafts and reused prefixes",
    { timeout: 300_000 },
    async () => {
      const windows = { layer_types: [SLIDING, FULL], use_sliding_window: true, sliding_window: 7 };
      const pairs = [];
      vi.spyOn(BlockDrafts.prototype, "bestLength").mockImplementation((most) => most);
      for (const [config, changes] of [
        [LLAMA, { block_size: 16 }],
        [HYBRID, { ...windows, dflash_config: { ...OWN, block_size: 12 } }],
        [LLAMA, { ...windows, is_causal: false, dflash_config: { ...OWN, input_embedding_scale: 3 } }],
      ]) {
        const [target, drafter] = [await writeRandomModel(folder(), config), await writeDrafter(changes)];
        using model = await load(target, drafter);
        const options = { maxTokens: 40, stopTokens: [], temperature: 2, seed: 1 };
        const blocks = [];
        let prompt = randomTokens(45, 256);
        for (const turn of [0, 1]) {
          const plain = await collect(
            model.generate(prompt, { ...options, speculate: false, cacheKey: "plain" }),
          );
          const own = guessFrom([...prompt, ...plain.ids]);
          const { ids, reusedTokens } = await collect(model.generate(prompt, options));
          expect(reusedTokens > 0).toBe(turn > 0);
          // Rounding on a GPU may lead this answer away from the plain one.
          const text = [...prompt, ...ids];
          blocks.push(...own.map(({ known, ...block }) => ({ ...block, tokens: text.slice(0, known) })));
          // A KV cache can go on from the middle of a page, which is then copied.
          prompt = [...prompt, ...ids.slice(0, config === LLAMA ? 5 : Infinity), 7, 8, 9];
        }
        pairs.push({ target, drafter, blocks });
      }
      const request = join(folder(), "request.json");
      writeFileSync(
        request,
        JSON.stringify(pairs, (key, value) => (key === "logits" ? undefined : value)),
      );
      const script = new URL("dflash-reference.py", import.meta.url).pathname;
      const env = { PYTHONPATH: await ensurePackages("dflash") };
      const expected = JSON.parse(await runTransformers(script, [request], env));
      for (const [pair, { blocks }] of pairs.entries()) {
        expect(blocks.length).toBeGreaterThan(5);
        const errors = blocks.map(({ logits }, block) =>
          Math.max(...expected[pair][block].map((value, at) => Math.abs(value - logits[at]))),
        );
        expect(Math.max(...errors), `pair ${pair}`).toBeLessThan(tolerance);
      }
    },
  );

  describe.each([
    ["of attention only", LLAMA],
    ["with DeltaNet layers", HYBRID],
  ])("for a model %s", (_, config) => {
    test.each([0, 1])(
      "changes no probability at temperature %i, up to the context's end",
      async (temperature) => {
        const target = await writeRandomModel(folder(), config);
        const before = memoryStats(device).liveBytes;
        const [plain, drafting] = [await load(target), await load(target, await writeDrafter())];
        const prompt = randomTokens(70, 256);
        async function answer(model, speculate: boolean) {
          const generation = model.generate(prompt, {
            stopTokens: [],
            temperature,
            seed: 3,
            logprobs: 0,
            speculate,
          });
          const tokens = [];
          for await (const { logprobs } of generation) tokens.push(logprobs);
          return { tokens, ids: tokens.map(({ id }) => id), ...generation.summary };
        }
        const expected = await answer(plain, false);
        const unaided = await answer(drafting, true);
        guessFrom([...prompt, ...expected.ids]);
        const aided = await answer(drafting, true);
        // A GPU rounds by the size of its step. So there a near tie may fall the other way, and the answers then part.
        const agreedLength = ({ ids }) => [...ids, -1].findIndex((id, at) => id !== expected.ids[at]);
        for (const { ids, tokens, reason } of [unaided, aided]) {
          expect(reason).toBe("context");
          if (device === "cpu") expect(ids).toEqual(expected.ids);
          const errors = tokens
            .slice(0, agreedLength({ ids }))
            .map(({ logprob }, at) => Math.abs(logprob - expected.tokens[at].logprob));
          expect(Math.max(...errors)).toBeLessThan(tolerance);
        }
        expect(unaided.draftedTokens).toBeGreaterThan(0);
        expect(aided.acceptedTokens).toBeGreaterThan(agreedLength(aided) / 3);
        expect(aided.draftedTokens).toBeGreaterThan(aided.acceptedTokens);
        [plain, drafting].forEach((model) => model.dispose());
        await expect.poll(() => memoryStats(device).liveBytes).toBeLessThanOrEqual(before);
      },
    );
  });
});

test("rejected draft tokens leave a DeltaNet state with the very bits that it would have had without them", async () => {
  // Attention rounds by the size of its step, so it comes after the layers that are compared.
  const config = tinyHybrid({ num_hidden_layers: 3, layer_types: [LINEAR, LINEAR, FULL] });
  const found = await findModel(await writeRandomModel(folder(), config), { maxContext: 64 }, null);
  const source = await found.openWeights();
  const { executor } = await openExecutor(found.spec, source, "cpu", 1, () => undefined);
  await source.close();
  const block = randomTokens(16, 256, 2);
  async function stateAfter(tokens: number[], accepted?: number) {
    const place = { pages: [0, 1], slot: 1, outputs: 0 };
    await executor.step([{ ...place, tokens: randomTokens(20, 256), position: 0 }]);
    await executor.step([{ ...place, tokens, position: 20, drafted: accepted && 15 }]);
    if (accepted) executor.accept(accepted);
    return Promise.all(
      [0, 1].flatMap((layer) => executor.memory[layer].map((all) => all.select(0, 1).toArray())),
    );
  }
  for (const count of [1, 2, 7, 16])
    expect(await stateAfter(block, count)).toEqual(await stateAfter(block.slice(0, count)));
  executor.dispose();
});

describe("loading a drafter", () => {
  const load = async (drafter: string) =>
    loadModel(await writeRandomModel(folder(), LLAMA), { device: "cpu", drafter, maxContext: 64 });

  test.each([
    ["DFlash 2", { architectures: ["DFlash2DraftModel"] }, "DFlash2DraftModel"],
    [
      "DFlash 2 under the first's name",
      { dflash_config: { ...OWN, conv_kernel_size: 2 } },
      "conv_kernel_size",
    ],
    ["an unknown variant", { dflash_config: { ...OWN, projector_type: "other" } }, "projector_type"],
    ["a language model", { architectures: ["Qwen3ForCausalLM"] }, "Qwen3ForCausalLM"],
    ["one for a deeper model", { num_target_layers: 5 }, "for a model with 5 layers .* has 4 layers"],
    ["one for a wider model", { hidden_size: 128 }, "width 128"],
    ["one for another vocabulary", { vocab_size: 301 }, "vocabulary of 301"],
    ["a mask outside the vocabulary", { dflash_config: { ...OWN, mask_token_id: 300 } }, "mask_token_id 300"],
    ["a tap past the layers", { dflash_config: { ...OWN, target_layer_ids: [0, 3] } }, "target layer 3"],
  ])("refuses %s", async (_, changes, message) => {
    await expect(load(await writeDrafter(changes))).rejects.toMatchObject(
      failure("UNSUPPORTED_MODEL", message),
    );
  });

  test("refuses a tensor that it would not use, and a missing one", async () => {
    const extra = await writeDrafter(
      {},
      (tensors) => void (tensors["selector.weight"] = tensors["norm.weight"]),
    );
    await expect(load(extra)).rejects.toMatchObject(failure("UNSUPPORTED_MODEL", "selector.weight"));
    const lacking = await writeDrafter({}, (tensors) => void delete tensors["fc.weight"]);
    await expect(load(lacking)).rejects.toMatchObject(failure("INVALID_FILE", "fc.weight"));
  });

  test("weighs its cost by its matrices, of which a large LM head is most", async () => {
    const step = vi.spyOn(DFlash.prototype, "step");
    const costWith = async (vocab_size: number) => {
      const target = await writeRandomModel(folder(), { ...LLAMA, vocab_size });
      const drafter = await writeDrafter({ vocab_size, num_hidden_layers: 1 });
      using model = await loadModel(target, { device: "cpu", drafter, maxContext: 64 });
      await model.logits([1, 2]);
      return step.mock.contexts.at(-1).relativeCost;
    };
    expect(await costWith(300)).toBeLessThan(0.4);
    expect(await costWith(30_000)).toBeGreaterThan(0.8);
  });

  test("fetches it from the Hub", async () => {
    const [hub, drafter] = [await useHub(), await writeDrafter()];
    const files = ["config.json", "model.safetensors"].map((name) => [
      name,
      readFileSync(join(drafter, name)),
    ]);
    hub.publish("acme/drafter", Object.fromEntries(files), { type: "model", branch: "main" });
    using model = await load("acme/drafter");
    const { draftedTokens } = await collect(model.generate([1, 2, 3], { maxTokens: 20, stopTokens: [] }));
    expect(draftedTokens).toBeGreaterThan(0);
  });
});

describeGpu("a drafter beside the megakernel", () => {
  test("guesses from the kernel's hidden states as it does from the CPU's", async () => {
    const [target, drafter] = [await writeRandomModel(folder(), LLAMA), await writeDrafter()];
    const text = randomTokens(9, 256);
    const [step, follow] = [vi.spyOn(DFlash.prototype, "step"), vi.spyOn(DFlash.prototype, "follow")];
    const guessesOn = async (device: DeviceName) => {
      using model = await loadModel(target, { device, drafter, maxContext: 64 });
      for (let length = 3; length <= text.length; length++) await model.logits(text.slice(0, length));
      using logits = await step.mock.contexts.at(-1).logits(7, { position: text.length, pages: [0] }, 15);
      return await logits.toArray();
    };
    expect(relativeError(await guessesOn("cuda:0"), await guessesOn("cpu"))).toBeLessThan(0.08);
    expect(follow).toHaveBeenCalledTimes(7);
  });
});
