// families.test.ts and test/gguf also split a model of every family in two.
import { readFileSync } from "node:fs";
import fc from "fast-check";
import { loadModel } from "node-kernels/llm";
import { expect, test } from "vitest";
import { findModel } from "../../lib/llm/find-model.js";
import { shareOf } from "../../lib/llm/parallel/share.js";
import { cutBytes } from "../../lib/llm/spec/cut.js";
import { writeRandomGguf } from "../../scripts/bench/support/random-gguf.js";
import { randomTokens, writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { relativeError } from "./cases.js";
import { failure, tinyHybrid, tinyLlama, useFolders } from "./models.js";
import { splitLogits } from "./shares.js";

const folder = useFolders();
const tokens = randomTokens(9, 300);

async function modelOf(changes: object) {
  const path = folder();
  await writeRandomModel(path, tinyLlama(changes));
  return path;
}

test.each([
  ["KV heads that do not divide evenly", 2, { num_attention_heads: 9, num_key_value_heads: 3 }],
  ["more ranks than KV heads", 4, { num_attention_heads: 6, num_key_value_heads: 2 }],
  ["a tied head whose rows do not divide evenly", 7, { num_attention_heads: 7, tie_word_embeddings: true }],
])("a split model has the whole one's logits, with %s", async (_, size, changes) => {
  const path = await modelOf(changes);
  using model = await loadModel(path, { device: "cpu" });
  expect(relativeError(await splitLogits(path, size, tokens), await model.logits(tokens))).toBeLessThan(1e-5);
});

test("a split Q4_K_M model with interleaved DeltaNet heads has the whole one's logits", async () => {
  const sizes = {
    hidden_size: 256,
    intermediate_size: 768,
    num_attention_heads: 4,
    head_dim: 128,
    vocab_size: 512,
  };
  const layers = {
    num_hidden_layers: 4,
    layer_types: [...Array(3).fill("linear_attention"), "full_attention"],
  };
  const config = tinyHybrid({ ...sizes, ...layers, linear_num_key_heads: 4, linear_num_value_heads: 12 });
  const path = await writeRandomGguf(folder(), config, "Q4_K_M");
  using model = await loadModel(path, { device: "cpu" });
  expect(relativeError(await splitLogits(path, 2, tokens), await model.logits(tokens))).toBeLessThan(1e-5);
});

test("too many ranks are refused", async () => {
  await expect(splitLogits(await modelOf({}), 3, tokens)).rejects.toMatchObject(
    failure("UNSUPPORTED_MODEL", "2 query heads .* over 3 ranks"),
  );
});

test.runIf(process.platform === "linux")("a rank reads only its share of the file", async () => {
  const path = await modelOf({
    hidden_size: 512,
    intermediate_size: 2048,
    num_attention_heads: 16,
    num_key_value_heads: 4,
  });
  const found = await findModel(path, {}, async () => undefined);
  const weights = await found.openWeights();
  const { source } = shareOf(found.spec, weights, { rank: 1, size: 4 });
  const bytesRead = () => Number(/^rchar: (\d+)/.exec(readFileSync("/proc/self/io", "utf8"))![1]);
  const before = bytesRead();
  for (const name of source.tensors.keys()) (await source.load(name, "cpu")).dispose();
  const whole = [...weights.tensors.values()].reduce((sum, { bytes }) => sum + bytes, 0);
  expect(bytesRead() - before).toBeLessThan(0.3 * whole);
  await weights.close();
});

test("a cut keeps the wanted rows, or the wanted blocks of each row", () => {
  const sizes = fc.tuple(...Array.from({ length: 4 }, () => fc.integer({ min: 1, max: 5 })));
  const property = fc.property(
    sizes,
    fc.uniqueArray(fc.nat(4), { minLength: 1 }),
    ([rows, blocks, step, blockBytes], picks) => {
      const bytes = Uint8Array.from({ length: rows * blocks * blockBytes }, (_, index) => index);
      const block = (row: number, index: number) => [
        ...bytes.subarray((row * blocks + index) * blockBytes).subarray(0, blockBytes),
      ];
      const upTo = (count: number) => [...Array(count).keys()];
      const [someRows, someBlocks] = [rows, blocks].map((count) => picks.filter((pick) => pick < count));
      const shape = [rows, blocks * step];
      expect([...cutBytes(bytes, shape, { dim: 0, indices: someRows })]).toEqual(
        someRows.flatMap((row) => upTo(blocks).flatMap((index) => block(row, index))),
      );
      const indices = someBlocks.flatMap((index) => upTo(step).map((column) => index * step + column));
      expect([...cutBytes(bytes, shape, { dim: 1, indices }, step)]).toEqual(
        upTo(rows).flatMap((row) => someBlocks.flatMap((index) => block(row, index))),
      );
    },
  );
  fc.assert(property, { seed: 1 });
  expect(() => cutBytes(new Uint8Array(8), [1, 8], { dim: 1, indices: [0, 1] }, 4)).toThrow("blocks of 4");
});
