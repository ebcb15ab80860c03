import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { loadModel } from "node-kernels/llm";
import { expect, test } from "vitest";
import { writeRandomGguf } from "../../scripts/bench/support/random-gguf.js";
import { randomTokens, writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { relativeError } from "../llm/cases.js";
import { tinyHybrid, tinyLlama, useFolders, writeTokenizer } from "../llm/models.js";
import { describeGpu } from "../support/gpu.js";
import { projectRoot } from "../support/process.js";
import { onEachRank, pytorchNccl } from "./ranks.js";

const folder = useFolders();
const WIDE = {
  hidden_size: 512,
  intermediate_size: 768,
  num_attention_heads: 8,
  num_key_value_heads: 2,
  head_dim: 64,
};
const tokens = randomTokens(70, 256);

async function checkpointOf(config) {
  const path = folder();
  await writeRandomModel(path, config);
  return writeTokenizer(path);
}

const LOAD = `const { loadModel } = await import("node-kernels/llm"); const group = await joinGroup({ timeoutMs: 20_000 });`;

describeGpu("a model that is split over two ranks", () => {
  test.concurrent.each([
    ["bfloat16", () => checkpointOf(tinyLlama({ ...WIDE, vocab_size: 301 }))],
    [
      "bfloat16 with DeltaNet",
      () => checkpointOf(tinyHybrid({ ...WIDE, linear_num_key_heads: 2, linear_num_value_heads: 4 })),
    ],
    ["Q4_K_M", () => writeRandomGguf(folder(), tinyLlama({ ...WIDE, vocab_size: 512 }), "Q4_K_M")],
  ])("has the whole one's logits in %s", async (_, write) => {
    const path = await write();
    const [{ answers, logits }, follower] = await onEachRank(
      2,
      `${LOAD}
      const model = await loadModel(${JSON.stringify(path)}, { group, sequences: 2, maxContext: 256 });
      const tokens = ${JSON.stringify(tokens)};
      let result;
      if (rank === 0) {
        const answers = await Promise.all([70, 5].map(async (length) => {
          const ids = tokens.slice(0, length);
          for await (const { id } of model.generate([...ids], { maxTokens: 8, temperature: 0, stopTokens: [] })) ids.push(id);
          return ids;
        }));
        // The other rank rests, and is woken. These calls read the cache that the batch has left on both ranks.
        await new Promise((done) => setTimeout(done, 500));
        const logits = [];
        for (const ids of answers) logits.push([...(await model.logits(ids))]);
        result = { answers, logits };
      } else {
        result = await failure(() => model.logits(tokens));
        await model.follow();
      }
      model.dispose();
      await group.close();
      return result;`,
    );
    expect(follower.message).toContain("Only rank 0");
    using whole = await loadModel(path, { maxContext: 256 });
    for (const [index, ids] of answers.entries()) {
      const error = relativeError(Float32Array.from(logits[index]), await whole.logits(ids));
      console.log(`Relative error of the split model's logits: ${error.toExponential(1)}`);
      expect(error).toBeLessThan(0.02);
    }
  });

  test.concurrent("fails on every rank if one cannot load it, or loads another", async () => {
    const [path, other] = await Promise.all(
      [2, 3].map((count) => checkpointOf(tinyLlama({ num_hidden_layers: count }))),
    );
    const results = await onEachRank(
      2,
      `${LOAD}
      const codes = [];
      for (const second of ["/no/such/folder", ${JSON.stringify(other)}])
        codes.push((await failure(() => loadModel(rank ? second : ${JSON.stringify(path)}, { group }))).code);
      await group.close();
      return codes;`,
    );
    expect(results).toEqual([
      ["GROUP_FAILED", "INVALID_ARGUMENT"],
      ["NOT_FOUND", "INVALID_ARGUMENT"],
    ]);
  });

  test.concurrent.each([
    ["is stopped", 0, (server) => server.kill("SIGTERM")],
    [
      "loses a rank",
      1,
      ({ pid }) =>
        process.kill(parseInt(readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8")), "SIGKILL"),
    ],
  ])("is served by serve --gpus 2, until that %s", async (_, code, end) => {
    const path = await checkpointOf(tinyLlama(WIDE));
    const ownHost = "data:text/javascript,process.env.NCCL_HOSTID=String(process.pid)";
    const flags = ["--gpus", "2", "--port", "0", "--sequences", "2", "--max-context", "256", "--json"];
    const server = spawn(
      process.execPath,
      ["--import", ownHost, "dist/cli/main.js", "serve", path, ...flags],
      {
        cwd: projectRoot,
        env: { ...process.env, ...pytorchNccl() },
        stdio: ["ignore", "pipe", "inherit"],
        timeout: 100_000,
      },
    );
    // Every rank shares this process's output, which closes only when all have ended.
    const closed = once(server, "close");
    const { url, model } = JSON.parse(String(await once(server.stdout, "data")));
    const response = await fetch(`${url}/completions`, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ model, prompt: "Hello", max_tokens: 4, logit_bias: { 65: 100 } }),
    });
    expect((await response.json()).choices[0].text).toBe("AAAA");
    end(server);
    expect(await closed).toEqual([code, null]);
  });
});
