import { readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { loadTokenizer } from "../../lib/llm/load-tokenizer.js";
import { useHub } from "../support/hub/index.js";
import { failure, START, TEMPLATE, useFolders, writeTokenizer } from "./models.js";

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

test.for([
  ["tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", /git lfs pull/],
  ["chat_template.jinja", Buffer.from(`\ufeff${TEMPLATE}`, "utf16le"), /utf-8/],
] as const)(
  "a %s that is not what it should be is refused with the cause",
  async ([name, content, cause]) => {
    const source = writeTokenizer(folder());
    writeFileSync(join(source, name), content);
    await expect(loadTokenizer(source)).rejects.toMatchObject(failure("INVALID_FILE", cause));
  },
);

test.skipIf(process.platform === "win32")("a broken link does not pass for a missing file", async () => {
  const source = writeTokenizer(folder());
  symlinkSync("../../blobs/0", join(source, "chat_template.jinja"));
  await expect(loadTokenizer(source)).rejects.toMatchObject(failure("NOT_FOUND", /is a link/));
});
