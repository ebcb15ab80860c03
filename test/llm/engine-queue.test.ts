// The real Engine, with stand-ins for its kernels that keep token ids in place of the KV cache and the state.
import assert from "node:assert/strict";
import { setImmediate } from "node:timers/promises";
import { describe, expect, test, vi } from "vitest";
import { Engine } from "../../lib/llm/engine/engine.js";
import { Runner } from "../../lib/llm/runner/runner.js";
import { Tensor } from "../../lib/runtime/tensor/tensor.js";
import { randomTokens } from "../../scripts/bench/support/random-model.js";
import { collect, failure } from "./models.js";
import { constraintOf, hashed, scripted } from "./scripted-executor.js";

vi.mock("../../lib/llm/engine/prefill.js", () => ({
  Prefill: class {
    constructor(
      _ops,
      _attend,
      private memory,
    ) {}
    run(withNext, position) {
      this.memory.launches.push(`prefill ${withNext.length - 1}`);
      this.memory.takeIn(withNext.slice(0, -1), position);
    }
    follow() {}
  },
}));

vi.mock("../../lib/llm/engine/decoder.js", () => ({
  Decoder: class {
    maxSteps = 256;
    constructor(
      _ops,
      private memory,
    ) {}
    interrupt() {}
    async run({ position, keepsLogits, onResult }, token, steps) {
      this.memory.launches.push(keepsLogits ? "logits" : `decode ${steps}`);
      for (let step = 0; step < steps; step++) {
        await setImmediate();
        const logits = hashed(this.memory.takeIn([token], position + step));
        this.memory.logits.copyFrom(logits);
        onResult((token = logits.indexOf(Math.max(...logits))));
      }
    }
  },
}));

function start(isRecurrent: boolean) {
  const state = () => ({
    numel: Number(isRecurrent),
    tokens: [],
    copyFrom(other) {
      this.tokens = other.tokens;
    },
    fill() {
      this.tokens = [];
    },
  });
  let cache = [];
  const memory = {
    plan: {
      chunk: 64,
      layout: { shape: { vocabulary: 300, attention: { context: 200 } }, spec: { stopTokens: [] } },
    },
    stream: { run: (work) => work(), synchronize: async () => undefined },
    state: state(),
    savedState: state(),
    logits: Tensor.zeros([300], { device: "cpu" }),
    launches: [],
    takeIn(tokens, position) {
      if (isRecurrent) assert.deepEqual(memory.state.tokens, cache.slice(0, position));
      return (memory.state.tokens = cache = [...cache.slice(0, position), ...tokens]);
    },
  };
  return {
    runner: Runner.ofEngine(new Engine(undefined, undefined, memory), undefined),
    launches: memory.launches,
  };
}

const PROMPT = randomTokens(20, 256);

describe.each([
  ["of attention only", false],
  ["with a recurrent state", true],
])("the megakernel's queue, for a model %s", (_, isRecurrent) => {
  test("leaves sampling to the kernel where it can", async () => {
    const { runner, launches } = start(isRecurrent);
    await collect(
      runner.generate(PROMPT, { maxTokens: 9, minP: 0.1, temperature: 0, presencePenalty: 0, logitBias: {} }),
    );
    expect(launches).toEqual(["prefill 19", "decode 9"]);
  });

  test.each([
    [{ logprobs: 2 }],
    [{ minP: 0.1, seed: 1 }],
    [{ presencePenalty: 2 }],
    [{ frequencyPenalty: 2, repetitionPenalty: 1.2 }],
    [{ logitBias: { 5: 7 } }],
    [{}, () => constraintOf(async (accepted) => [accepted.length, 100])],
  ])(
    "gives the scheduler's answer to %j, with one launch a token",
    async (options, constraint = undefined) => {
      const { runner, launches } = start(isRecurrent);
      const tokensOf = async (runner) => {
        const tokens = [];
        for await (const token of runner.generate(
          PROMPT,
          { ...options, maxTokens: 9 },
          { stable: 15, constraint },
        ))
          tokens.push(token);
        return tokens;
      };
      expect(await tokensOf(runner)).toEqual(await tokensOf(scripted(hashed).runner));
      expect(launches).toEqual([
        ...(isRecurrent ? ["prefill 15", "prefill 4"] : ["prefill 19"]),
        ...Array(9).fill("logits"),
      ]);
      expect(
        (await collect(runner.generate([...PROMPT.slice(0, 15), 299], { maxTokens: 1 }))).reusedTokens,
      ).toBe(15);
    },
  );

  test.each([{ maxTokens: 0 }, { maxTokens: 3 }, { maxTokens: 3, logprobs: 1 }])(
    "scores a prompt as the scheduler does, with %j",
    async (options) => {
      const results = [];
      for (const { runner } of [start(isRecurrent), scripted(hashed)]) {
        await runner.logits(PROMPT);
        const generation = runner.generate(PROMPT, { ...options, promptLogprobs: 1 });
        results.push([(await collect(generation)).ids, generation.promptLogprobs]);
      }
      expect(results[0]).toEqual(results[1]);
    },
  );

  test("reuses a prefix only under the same key, and not across a reset", async () => {
    const { runner } = start(isRecurrent);
    const reused = async (cacheKey) =>
      (await collect(runner.generate(PROMPT, { maxTokens: 1, cacheKey }))).reusedTokens;
    const calls = ["a", "a", "b", "b"].map(reused);
    runner.reset();
    expect(await Promise.all([...calls, reused("b")])).toEqual([0, 19, 0, 19, 0]);
  });

  test("goes on after a call is aborted while its mask never comes", async () => {
    const { runner } = start(isRecurrent);
    const abort = new AbortController();
    const constraint = constraintOf(() => new Promise(() => abort.abort()));
    const stuck = collect(
      runner.generate(PROMPT, { signal: abort.signal }, { constraint: () => constraint }),
    );
    await expect(stuck).rejects.toMatchObject(failure("ABORTED"));
    expect(await runner.logits(PROMPT)).toEqual(hashed(PROMPT));
    expect([constraint.disposals, runner.activity.running]).toEqual([1, 0]);
  });
});
