import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { loadTokenizer } from "../../lib/llm/load-tokenizer.js";
import { useHub } from "../support/hub/index.js";
import { failure, START, useFolders, writeTokenizer } from "./models.js";

const folder = useFolders();

test("a repo's tokenizer and template come without its weights", async () => {
  const source = writeTokenizer(folder());
  const files = Object.fromEntries(
    readdirSync(source).map((name) => [name, readFileSync(join(source, name))]),
  );
  (await useHub()).publish(
    "maker/model",
    { ...files, "model.safetensors": "weights" },
    { type: "model", branch: "main" },
  );
  const tokenizer = await loadTokenizer("maker/model");
  expect(tokenizer.encodeChat([{ role: "user", content: "Hi" }]).ids[0]).toBe(START);
  expect(readdirSync(tokenizer.folder).sort()).toEqual(Object.keys(files).sort());
});

test("a folder with no tokenizer says so", async () => {
  await expect(loadTokenizer(folder())).rejects.toMatchObject(failure("NOT_FOUND", /no tokenizer.json/));
});
