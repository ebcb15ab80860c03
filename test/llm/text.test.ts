import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { TextStream } from "../../lib/llm/text/text-stream.js";
import { Tokenizer } from "../../lib/llm/text/tokenizer.js";
import { expectFailure } from "../support/expect.js";
import { failure, START, useFolders, writeTokenizer } from "./models.js";

const folder = useFolders();
const tokenizer = await Tokenizer.read(writeTokenizer(folder()));
const SEEDED = { seed: 1, numRuns: 300 };

function stream(ids: number[], stops: string[] = [], prompt = [START]) {
  const text = new TextStream(tokenizer, prompt, stops);
  const pieces = [];
  for (const id of ids) if (!text.stopped) pieces.push(text.push(id));
  return [...pieces, text.end()];
}

describe("streamed text", () => {
  test("never splits a character", () => {
    const anyText = fc.string({ unit: "binary" }).filter((text) => !text.includes("\ufffd"));
    const property = fc.property(anyText, anyText, (prompt, text) => {
      const pieces = stream(tokenizer.encode(text), [], tokenizer.encode(prompt));
      expect(pieces.filter(Boolean)).toEqual([...text]);
    });
    fc.assert(property, SEEDED);
  });

  test("is what decoding all the tokens gives, broken characters and control tokens too", () => {
    const ids = fc.array(fc.oneof(fc.nat(299), fc.constantFrom(0x80, 0xbf, 0xe2, 0xf0, 0x9f)), {
      maxLength: 60,
      size: "max",
    });
    fc.assert(
      fc.property(ids, (tokens) => void expect(stream(tokens).join("")).toBe(tokenizer.decode(tokens))),
      SEEDED,
    );
  });

  test("ends just before the first stop string to be complete", () => {
    const word = (minLength: number, maxLength: number) =>
      fc.string({ unit: fc.constantFrom("a", "b", "é", "😀"), minLength, maxLength });
    const property = fc.property(word(0, 30), fc.array(word(1, 3), { maxLength: 3 }), (text, stops) => {
      const found = stops
        .filter((stop) => text.includes(stop))
        .map((stop) => [text.indexOf(stop) + stop.length, text.indexOf(stop)]);
      const [, end] = found.sort((a, b) => a[0] - b[0] || a[1] - b[1])[0] ?? [];
      expect(stream(tokenizer.encode(text), stops).join("")).toBe(text.slice(0, end));
    });
    fc.assert(property, SEEDED);
  });

  test.each([
    ["<|start|>", "a\nb\n"],
    ["\n<|start|>", "a\nb"],
    ["<|start|>user", "a\nb\n"],
    ["<|start|>assistant", "a\nb\nuserc"],
    ["r<|end|>c", "a\nb\nuse"],
    ["start", "a\nb\nuserc"],
    ["\nuser", "a\nb"],
  ])("with control tokens, and the stop string %j, is %j", (stop, expected) => {
    expect(stream(tokenizer.encode("a\nb\n<|start|>user<|end|>c"), [stop]).join("")).toBe(expected);
  });
});

test("a long run of combining marks is normalized in pieces, and loses none", async () => {
  const path = writeTokenizer(folder());
  const file = join(path, "tokenizer.json");
  writeFileSync(
    file,
    JSON.stringify({ ...JSON.parse(readFileSync(file, "utf8")), normalizer: { type: "NFC" } }),
  );
  const other = await Tokenizer.read(path);
  const piece = "\u0301\u0316".repeat(64);
  expect(other.decode(other.encode(piece.repeat(50)))).toBe(piece.normalize("NFC").repeat(50));
});

test("words are split at Unicode's whitespace, as in the Rust tokenizers", async () => {
  const file = join(writeTokenizer(folder()), "tokenizer.json");
  const definition = JSON.parse(readFileSync(file, "utf8"));
  // "!" merges with the first byte of U+FEFF or of U+0085 only if the two are in one word.
  definition.model.merges = ["! ï", "! Â"];
  Object.assign(definition.model.vocab, { "!ï": 258, "!Â": 259 });
  writeFileSync(file, JSON.stringify(definition));
  const other = await Tokenizer.read(join(file, ".."));
  expect([other.encode("!\ufeff"), other.encode("!\x85")]).toEqual([
    [258, 0xbb, 0xbf],
    [33, 0xc2, 0x85],
  ]);
});

test("a prompt past a limit is refused, as text, as a chat and by its count of messages", () => {
  const message = { role: "user", content: "a".repeat(5000) };
  expect(tokenizer.encode(message.content, 5000)).toHaveLength(5000);
  for (const [call, size] of [
    [() => tokenizer.encode(message.content, 4999), /5000 tokens.*4999/],
    [() => tokenizer.encodeChat([message], {}, 100), /\d+ characters.*100/],
    [() => tokenizer.encodeChat(Array(101).fill(message), {}, 100), /101 messages.*100/],
  ]) {
    expect(call).toThrow(expect.objectContaining(failure("PROMPT_TOO_LONG", size)));
  }
});

test.for([
  () => tokenizer.decode(5),
  () => tokenizer.decode("text"),
  () => tokenizer.decode([[97, 98]]),
  () => tokenizer.encode("text", { add_special_tokens: false }),
  () => tokenizer.encodeChat([{ role: "user", content: "text" }], {}, null),
])("the tokenizer refuses an argument of the wrong kind: %#", (call) =>
  expectFailure(call, "INVALID_ARGUMENT", /^(ids|limit) must be/),
);

test("the ids of an int64 tensor decode as numbers do", () => {
  const ids = [START, ...tokenizer.encode("text")];
  expect(tokenizer.decode(BigInt64Array.from(ids, BigInt))).toBe(tokenizer.decode(ids));
});
