import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { loadModel } from "node-kernels/llm";
import { expect, onTestFinished, test } from "vitest";
import { freePort } from "../../lib/cli/common/ranks.js";
import { randomTokens, writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { collect, tinyHybrid, useFolders } from "../llm/models.js";

const config = tinyHybrid({ num_attention_heads: 3, linear_num_key_heads: 3, linear_num_value_heads: 6 });
const path = await writeRandomModel(useFolders()(), config);
const prompts = [randomTokens(300, 300), randomTokens(3, 300), Array(20).fill([5, 6, 7, 8]).flat()];

/** Runs a scenario of thread-rank.mjs, and gives each rank's result. */
async function onEachThread(size: number, scenario: string) {
  const address = { host: "127.0.0.1", port: await freePort() };
  const common = { size, address, shared: new SharedArrayBuffer(1 << 22), path, prompts, scenario };
  const results = [];
  for (let rank = 0; rank < size; rank++) {
    const worker = new Worker(new URL("thread-rank.mjs", import.meta.url), {
      workerData: { ...common, rank },
    });
    onTestFinished(async () => void (await worker.terminate()));
    await once(worker, "message");
    results.push(once(worker, "message"));
  }
  return (await Promise.all(results)).flat();
}

async function wholeAnswers() {
  using whole = await loadModel(path, { device: "cpu" });
  const options = { maxTokens: 12, temperature: 0, stopTokens: [] };
  return await Promise.all(
    prompts.map(async (prompt) => (await collect(whole.generate(prompt, options))).ids),
  );
}

test("ranks that follow rank 0 through batches, drafts, cached prefixes and rests give the whole model's answers", async () => {
  const [answers] = await onEachThread(3, "answers");
  expect(answers).toEqual(Array(4).fill(await wholeAnswers()));
});

test("every rank ends when rank 0 disposes of a model during an answer, and at once loads another or closes the group", async () => {
  expect(await onEachThread(2, "leavesAnswer")).toEqual(["ended", "ended"]);
});

test("a model that no rank has followed leaves the group fit for the next, which closing disposes of", async () => {
  expect(await onEachThread(2, "loadsAgain")).toEqual([(await wholeAnswers())[1], undefined]);
});

test("rank 0 fails at once if another rank has disposed of its model", async () => {
  expect(await onEachThread(2, "followerLeaves")).toEqual(["GROUP_FAILED", "DISPOSED"]);
});

test("disposing of a model ends its `follow`", async () => {
  expect(await onEachThread(2, "followerStops")).toEqual([undefined, "DISPOSED"]);
});
