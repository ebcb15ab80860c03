import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { loadModel } from "node-kernels/llm";
import { expect, onTestFinished, test } from "vitest";
import { freePort } from "../../lib/cli/common/ranks.js";
import { randomTokens, writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { collect, tinyHybrid, useFolders } from "../llm/models.js";

const folder = useFolders();

test("ranks that follow rank 0 through batches, drafts, cached prefixes and rests give the whole model's answers", async () => {
  const config = tinyHybrid({ num_attention_heads: 3, linear_num_key_heads: 3, linear_num_value_heads: 6 });
  const path = await writeRandomModel(folder(), config);
  const repeating = Array(20).fill([5, 6, 7, 8]).flat();
  const prompts = [randomTokens(300, 300), randomTokens(3, 300), repeating];
  const common = {
    size: 3,
    address: { host: "127.0.0.1", port: await freePort() },
    shared: new SharedArrayBuffer(1 << 22),
  };

  const results = [];
  for (let rank = 0; rank < common.size; rank++) {
    const worker = new Worker(new URL("thread-rank.mjs", import.meta.url), {
      workerData: { ...common, rank, path, prompts },
    });
    onTestFinished(async () => void (await worker.terminate()));
    await once(worker, "message");
    results.push(once(worker, "message"));
  }

  using whole = await loadModel(path, { device: "cpu" });
  const options = { maxTokens: 12, temperature: 0, stopTokens: [] };
  const expected = await Promise.all(
    prompts.map(async (prompt) => (await collect(whole.generate(prompt, options))).ids),
  );
  expect((await Promise.all(results))[0][0]).toEqual(Array(4).fill(expected));
});
