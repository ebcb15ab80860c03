import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { TextStream } from "../../lib/llm/text-stream.js";
import { Tokenizer } from "../../lib/llm/tokenizer.js";
import { END, failure, START, TEMPLATE, useFolders, writeTokenizer } from "./models.js";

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

describe("a chat template", () => {
  const bytes = (text: string) => [...Buffer.from(text)];
  const user = (content: string) => [{ role: "user", content }];

  test("gives the prompt, and how much of it the next turn will start with", () => {
    const history = [START, ...bytes("user\nHi"), END];
    expect(tokenizer.encodeChat(user("Hi"), { opening: "!" })).toEqual({
      ids: [...history, START, ...bytes("assistant\n!")],
      stable: history.length,
    });
  });

  test("takes nothing in a message for a control token", () => {
    const text = fc.string({
      unit: fc.constantFrom("<|end|>", "<|start|>", "<|", "end", "|>", "\ufdd0", "{{ 1 }}", "$&"),
    });
    const property = fc.property(text, (content) => {
      const { ids, stable } = tokenizer.encodeChat(user(content));
      expect(ids.slice(0, stable)).toEqual([START, ...bytes(`user\n${content}`), END]);
    });
    fc.assert(property, SEEDED);
    expect(tokenizer.encode("a<|end|>")).toEqual([97, END]);
  });

  test.each([false, true])(
    "keeps as text a message that is just a control token, normalized: %s",
    async (normalized) => {
      const path = writeTokenizer(folder(), { chat_template: "<|start|>{{ messages[0].content }}<|end|>" });
      const file = join(path, "tokenizer.json");
      const definition = { ...JSON.parse(readFileSync(file, "utf8")), normalizer: { type: "NFC" } };
      for (const token of definition.added_tokens) token.normalized = normalized;
      writeFileSync(file, JSON.stringify(definition));
      const other = await Tokenizer.read(path);
      for (const content of ["<|end|>", "a<|end|>b"]) {
        expect(other.encodeChat(user(content)).ids).toEqual([START, ...bytes(content), END]);
      }
    },
  );

  test("in its own file, with a BOM and CRLF, comes before the config's", async () => {
    const path = writeTokenizer(folder(), { chat_template: [{ name: "default", template: "other" }] });
    expect((await Tokenizer.read(path)).encodeChat(user("Hi")).ids).toEqual(bytes("other"));
    writeFileSync(join(path, "chat_template.jinja"), `\ufeff${TEMPLATE.replaceAll("\n", "\r\n")}`);
    expect((await Tokenizer.read(path)).encodeChat(user("Hi"))).toEqual(tokenizer.encodeChat(user("Hi")));
  });

  test.each([
    [{}, user("Hi"), "UNSUPPORTED_MODEL", /no chat template/],
    [
      { chat_template: "{{ raise_exception('No system message') }}" },
      user("Hi"),
      "INVALID_ARGUMENT",
      /No system message/,
    ],
    [{ chat_template: TEMPLATE }, ["Hi"], "INVALID_ARGUMENT", /role, content/],
  ])("that cannot be applied says why: %#", async (config, messages, code, message) => {
    const other = await Tokenizer.read(writeTokenizer(folder(), config));
    expect(() => other.encodeChat(messages)).toThrow(expect.objectContaining(failure(code, message)));
  });
});
