import { setTimeout } from "node:timers/promises";
import { getKernel, memoryStats, scope, Stream, Tensor } from "node-kernels";
import { loadModel } from "node-kernels/llm";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { randomTokens, writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { describeEachDevice } from "../support/gpu.js";
import { runNode } from "../support/process.js";
import { relativeError } from "./cases.js";
import { collect, END, failure, tinyHybrid, tinyLlama, useFolders, writeTokenizer } from "./models.js";

const PROMPT = randomTokens(40, 256);
const ENDLESS = { stopTokens: [] };
const SAMPLED = { ...ENDLESS, temperature: 1, seed: 5 };
const argmax = (values: Float32Array) => values.indexOf(Math.max(...values));

describeEachDevice("a model", (device) => {
  const folder = useFolders();
  const load = (path: string, options = {}) => loadModel(path, { device, ...options });
  // These are about the decode kernel's launches, and its races with other work.
  const testOnGpu = device === "cpu" ? () => undefined : test;

  describe.each([
    ["with DeltaNet layers", tinyHybrid()],
    ["of attention only", tinyLlama()],
  ])("%s", (_, config) => {
    let path, model;
    beforeAll(async () => {
      path = writeTokenizer(await writeRandomModel(folder(), config));
      model = await load(path, { maxContext: 100_000 });
    });
    afterAll(() => model.dispose());

    testOnGpu("decodes in long launches what it does a step at a time", async () => {
      model.reset();
      const { ids, ...summary } = await collect(model.generate(PROMPT, { ...SAMPLED, maxTokens: 600 }));
      expect(summary).toMatchObject({
        reason: "length",
        promptTokens: 40,
        reusedTokens: 0,
        generatedTokens: 600,
      });
      model.reset();
      const stepped = [];
      while (stepped.length < 600)
        stepped.push(
          ...(await collect(model.generate([...PROMPT, ...stepped], { ...SAMPLED, maxTokens: 1 }))).ids,
        );
      expect(ids).toEqual(stepped);
    });

    testOnGpu("gives the same tokens while other work interrupts it", async () => {
      const options = { ...SAMPLED, maxTokens: 600 };
      model.reset();
      const alone = await collect(model.generate(PROMPT, options));
      const addOne = await getKernel("builtin:add-one");
      using x = Tensor.zeros([1]);
      const ids = [];
      model.reset();
      for await (const { id } of model.generate(PROMPT, options)) {
        if (ids.push(id) % 20 > 0) continue;
        addOne.run(x, { out: x });
        expect([...(await x.toArray())]).toEqual([ids.length / 20]);
      }
      expect(ids).toEqual(alone.ids);
    });

    test("takes the likeliest token by default, after any repetition penalty", async () => {
      for (const repetitionPenalty of [1, 3]) {
        model.reset();
        const { ids } = await collect(
          model.generate(PROMPT, { ...ENDLESS, maxTokens: 12, repetitionPenalty }),
        );
        for (const [step, id] of ids.entries()) {
          const before = [...PROMPT, ...ids.slice(0, step)];
          const logits = await model.logits(before);
          for (const seen of new Set(before)) logits[seen] *= repetitionPenalty ** -Math.sign(logits[seen]);
          expect(id).toBe(argmax(logits));
        }
      }
    });

    testOnGpu("gives a seed the same tokens 100 times over, and another seed others", async () => {
      const options = { ...SAMPLED, maxTokens: 64, topK: 50, topP: 0.9, repetitionPenalty: 1.1 };
      model.reset();
      const { ids } = await collect(model.generate(PROMPT, options));
      for (let round = 0; round < 100; round++) {
        if (round % 2) model.reset();
        expect((await collect(model.generate(PROMPT, options))).ids).toEqual(ids);
      }
      expect((await collect(model.generate(PROMPT, { ...options, seed: 6 }))).ids).not.toEqual(ids);
    });

    test("ends at a stop token or string, and carries on rightly after either", async () => {
      model.reset();
      const whole = await collect(model.generate(PROMPT, { ...SAMPLED, maxTokens: 40 }));
      expect(whole.text).toBe(
        model.tokenizer.decode([...PROMPT, ...whole.ids]).slice(model.tokenizer.decode(PROMPT).length),
      );
      const stopToken = whole.ids[9];
      const byToken = await collect(
        model.generate(PROMPT, { ...SAMPLED, maxTokens: 40, stopTokens: [stopToken] }),
      );
      expect(byToken).toMatchObject({
        reason: "stop",
        ids: whole.ids.slice(0, whole.ids.indexOf(stopToken) + 1),
      });
      const stop = whole.text.slice(10, 13);
      const byString = await collect(model.generate(PROMPT, { ...SAMPLED, maxTokens: 40, stop }));
      expect(byString).toMatchObject({ reason: "stop", text: whole.text.slice(0, whole.text.indexOf(stop)) });

      const next = [...PROMPT, ...byString.ids, 1, 2, 3];
      const reused = await model.logits(next);
      model.reset();
      expect(relativeError(reused, await model.logits(next))).toBeLessThan(0.03);
    });

    // On the megakernel, logprobs take one launch for each token.
    test("gives the same tokens with logprobs, and carries on rightly after them", async () => {
      const options = { ...ENDLESS, maxTokens: 20 };
      model.reset();
      const { ids } = await collect(model.generate(PROMPT, options));
      model.reset();
      const first = await collect(model.generate(PROMPT, { ...options, maxTokens: 10, logprobs: 1 }));
      const rest = await collect(model.generate([...PROMPT, ...first.ids], { ...options, maxTokens: 10 }));
      expect([...first.ids, ...rest.ids]).toEqual(ids);
      expect(rest.reusedTokens).toBe(PROMPT.length + 9);
    });

    test("refuses a vast prompt or chat without tokenizing it", () => {
      const content = "word ".repeat(6_000_000);
      for (const call of [() => model.generate(content), () => model.chat([{ role: "user", content }])]) {
        expect(call).toThrow(expect.objectContaining(failure("PROMPT_TOO_LONG", /\d+ characters/)));
      }
    });

    test("reuses the history in a following chat turn", async () => {
      const messages = [{ role: "user", content: "What is the capital of France?" }];
      const { text } = await collect(model.chat(messages, { maxTokens: 5 }));
      const { stable } = model.tokenizer.encodeChat(messages);
      messages.push({ role: "assistant", content: text }, { role: "user", content: "And of Peru?" });
      expect((await collect(model.chat(messages, { maxTokens: 5 }))).reusedTokens).toBeGreaterThanOrEqual(
        stable,
      );
      expect(model.stopTokens).toEqual([END]);
    });

    test("stops promptly when aborted or left, with the event loop running", async () => {
      const controller = new AbortController();
      const running = collect(model.generate(PROMPT, { ...ENDLESS, signal: controller.signal }));
      const queued = collect(model.generate(PROMPT, { signal: AbortSignal.timeout(5) }));
      await expect(queued).rejects.toMatchObject(failure("ABORTED"));
      await setTimeout(20);
      controller.abort();
      await expect(running).rejects.toMatchObject(failure("ABORTED"));

      const ids = [];
      for await (const { id } of model.generate(PROMPT, SAMPLED)) if (ids.push(id) === 5) break;
      expect((await collect(model.generate(PROMPT, { ...SAMPLED, maxTokens: 5 }))).ids).toEqual(ids);
    });

    testOnGpu("queues calls, beside another model and a busy stream", async () => {
      using other = await load(path, { maxContext: 400 });
      const run = (on, seed: number) =>
        collect(on.generate([seed, ...PROMPT], { ...SAMPLED, seed, maxTokens: 300 })).then(({ ids }) => ids);
      const alone = [await run(model, 1), await run(model, 2), await run(model, 3)];
      const addOne = await getKernel("builtin:add-one");
      using stream = new Stream();
      using busy = Tensor.zeros([1 << 26]);
      stream.run(() => Array.from({ length: 200 }, () => addOne.run(busy, { out: busy })));
      const together = [model, other].flatMap((on) => [1, 2, 3].map((seed) => run(on, seed)));
      expect(await Promise.all(together)).toEqual([...alone, ...alone]);
    });

    test("is not held up by a reader that calls it again or never finishes", async () => {
      await model.generate(PROMPT, { ...ENDLESS, maxTokens: 4 }).next();
      for await (const { id } of model.generate(PROMPT, { ...ENDLESS, maxTokens: 2 })) {
        expect(await model.logits([id])).toHaveLength(300);
      }
    });

    test("fills its context and no more, and frees its memory", async () => {
      const before = memoryStats(device).liveBytes;
      const small = await scope(async () => await load(path, { maxContext: 43 }));
      expect(await collect(small.generate(PROMPT, ENDLESS))).toMatchObject({
        reason: "context",
        generatedTokens: 4,
      });
      expect(await collect(small.generate(PROMPT, { maxTokens: 0 }))).toMatchObject({
        reason: "length",
        ids: [],
      });
      expect(() => small.generate([...PROMPT, ...PROMPT])).toThrow(
        expect.objectContaining(failure("PROMPT_TOO_LONG", /80 tokens.*43/)),
      );
      const pending = small.logits(PROMPT);
      small.dispose();
      await expect(pending).rejects.toMatchObject(failure("DISPOSED"));
      await expect(small.logits(PROMPT)).rejects.toMatchObject(failure("DISPOSED"));
      await expect.poll(() => memoryStats(device).liveBytes).toBeLessThanOrEqual(before);
    });
  });

  test("refuses bad prompts, and text with no tokenizer", async () => {
    using model = await load(await writeRandomModel(folder(), tinyLlama()));
    for (const [prompt, message] of [
      [[1, 300], /prompt\[1\] must be a token id from 0 to 299/],
      [[1.5], /token id/],
      [[], /empty/],
      [7, /list of token ids/],
      ["Hello", /no tokenizer/],
    ]) {
      await expect(model.logits(prompt)).rejects.toMatchObject(failure("INVALID_ARGUMENT", message));
    }
    expect(await collect(model.generate(BigInt64Array.of(1n, 2n), { maxTokens: 3 }))).toMatchObject({
      text: "",
      generatedTokens: 3,
    });
  });

  test("says when logits are not finite, and then works again", async () => {
    const edit = (tensors) =>
      (tensors["model.embed_tokens.weight"] = tensors["model.embed_tokens.weight"].clone())
        .select(0, 7)
        .fill(NaN);
    using model = await load(await writeRandomModel(folder(), tinyLlama(), { edit }));
    await expect(collect(model.generate([1, 2, 3, 7, 4]))).rejects.toMatchObject(
      failure("KERNEL_FAILED", /not finite/),
    );
    expect((await model.logits([1, 2])).every(Number.isFinite)).toBe(true);
  });

  test("that does not fit is refused, and an aborted load leaves nothing", async () => {
    const path = await writeRandomModel(
      folder(),
      tinyLlama({ max_position_embeddings: 2 ** 24, num_hidden_layers: 100 }),
    );
    const before = memoryStats(device).liveBytes;
    await expect(load(path, { maxContext: 2 ** 24 })).rejects.toMatchObject(
      failure("OUT_OF_MEMORY", /maxContext/),
    );
    const controller = new AbortController();
    const options = { maxContext: 64, signal: controller.signal, onProgress: () => controller.abort() };
    await expect(load(path, options)).rejects.toMatchObject(failure("ABORTED"));
    expect(memoryStats(device).liveBytes).toBeLessThanOrEqual(before);
  });

  test("runs from the command line", async () => {
    const path = writeTokenizer(await writeRandomModel(folder(), tinyHybrid()));
    const { code, stdout, stderr } = await runNode([
      "dist/cli/main.js",
      "generate",
      path,
      "Hi",
      "--device",
      device,
      "--max-tokens",
      "20",
      "--top-k",
      "9",
      "--seed",
      "1",
    ]);
    using model = await load(path);
    const { text } = await collect(
      model.chat([{ role: "user", content: "Hi" }], { maxTokens: 20, topK: 9, seed: 1 }),
    );
    expect({ code, stdout }).toEqual({ code: 0, stdout: `${text}\n` });
    expect(stderr).toMatch(/generated at \d+ tok\/s/);
  });
});
