import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Tokenizer } from "../../lib/llm/text/tokenizer.js";
import { END, failure, START, TEMPLATE, useFolders, writeTokenizer } from "./models.js";

const folder = useFolders();
const tokenizer = await Tokenizer.read(writeTokenizer(folder()));
const SEEDED = { seed: 1, numRuns: 300 };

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
    [{ chat_template: "\n{% include 'x' %}" }, user("Hi"), "UNSUPPORTED_MODEL", /line 2.*include/],
    [
      { chat_template: "{{ 'a' | wordwrap }}" },
      user("Hi"),
      "INVALID_ARGUMENT",
      /"wordwrap" is not supported/,
    ],
    [{ chat_template: TEMPLATE }, ["Hi"], "INVALID_ARGUMENT", /role, content/],
  ])("that cannot be applied says why: %#", async (config, messages, code, message) => {
    const other = await Tokenizer.read(writeTokenizer(folder(), config));
    expect(() => other.encodeChat(messages)).toThrow(expect.objectContaining(failure(code, message)));
  });
});

describe("a chat's input", () => {
  const part = (text: unknown) => ({ type: "text", text });
  const chat = (content: unknown, fields = {}, variables = {}) =>
    tokenizer.encodeChat([{ role: "user", content, ...fields }], variables);

  test("may have text parts, which are joined and stay text", () => {
    expect(chat([part("a<|e"), part("nd|>")])).toEqual(chat("a<|end|>"));
  });

  const cycle = {};
  cycle.self = cycle;
  test.each([
    [() => chat([part("a"), { type: "image_url", image_url: { url: "x" } }]), /content\[1\].*only text/],
    [() => chat(["a"]), /content\[0\]/],
    [() => chat([part(5)]), /content\[0\]/],
    [() => chat(part("a")), /messages\[0\].content must be a string/],
    [() => chat(Promise.resolve("a")), /content.*Promise/],
    [() => chat(Buffer.from("a")), /content must/],
    [() => chat(5), /content must/],
    [() => chat(null), /content must/],
    [() => chat(undefined), /content must/],
    [() => chat("a", { tool_calls: [{ arguments: new Map() }] }), /tool_calls\[0\].arguments.*Map/],
    [() => chat("a", {}, { tools: Promise.resolve([]) }), /templateVariables.tools.*Promise/],
    [() => chat("a", {}, { cycle }), /no cycle/],
  ])("is refused unless it is text and JSON: %#", (call, message) => {
    expect(call).toThrow(expect.objectContaining(failure("INVALID_ARGUMENT", message)));
  });
});

describe("added tokens that are not special", () => {
  const ADDED = [
    "<｜User｜>",
    "<tool_response>",
    "</tool_response>",
    "<think>",
    "</think>",
    "USER:",
    "  ",
    "naïve",
  ];
  const [USER, RESPONSE, , THINK, THOUGHT, COLON, SPACES, WORD] = ADDED.map((_, index) => 258 + index);
  const bytes = (text: string) => [...Buffer.from(text)];

  async function encoder(chat_template: string) {
    const path = writeTokenizer(folder(), { chat_template });
    const file = join(path, "tokenizer.json");
    const definition = { ...JSON.parse(readFileSync(file, "utf8")), normalizer: { type: "NFC" } };
    definition.added_tokens.push(
      ...ADDED.map((content, i) => ({ id: 258 + i, content, special: false, normalized: i === 0 })),
    );
    writeFileSync(file, JSON.stringify(definition));
    const other = await Tokenizer.read(path);
    return (...messages: [string, string][]) =>
      other.encodeChat(messages.map(([role, content]) => ({ role, content }))).ids;
  }

  test("stay text in a message if they are markers, however the template joins it up", async () => {
    const encode = await encoder(
      "USER:<｜User｜><{% for m in messages %}{{ m.content | trim | replace('x', '') }}{% endfor %}>",
    );
    const content = fc.string({
      unit: fc.constantFrom(...ADDED.slice(0, 6), "<", ">", "think", "<|end|>", "x"),
      maxLength: 4,
    });
    const message = fc.tuple(fc.constantFrom("system", "user", "tool"), content);
    const property = fc.property(fc.array(message, { minLength: 1 }), (messages) => {
      const typed = messages.map(([, text]) => text.replaceAll("x", "")).join("");
      expect(encode(...messages)).toEqual([COLON, USER, ...bytes(`<${typed}>`)]);
    });
    fc.assert(property, SEEDED);
  });

  test("are seen by a template that inspects content", async () => {
    const encode = await encoder(
      "{% set text = messages[0].content %}{% if text.startswith('<tool_response>') %}<tool_response>{% endif %}" +
        "{{ text | length }}{{ text.split('</think>')[-1].lstrip('\\n') }}",
    );
    expect(encode(["user", "<tool_response></think>\n <think>"])).toEqual([RESPONSE, ...bytes("32 <think>")]);
  });

  test("keep their ids if they are vocabulary, or the model's own reasoning tags", async () => {
    const encode = await encoder("{{ messages[0].content }}  ");
    expect(encode(["user", "a  naïve"])).toEqual([97, SPACES, WORD, SPACES]);
    expect(encode(["assistant", "<think></think><｜User｜><|end|>"])).toEqual([
      THINK,
      THOUGHT,
      ...bytes("<｜User｜><|end|>"),
      SPACES,
    ]);
  });

  test("may be built by the template from a role", async () => {
    const encode = await encoder("{{ '<｜' + messages[0].role | title + '｜>' }}");
    expect(encode(["user", ""])).toEqual([USER]);
    expect(encode(["user｜>", ""])).toEqual(bytes("<｜User｜>｜>"));
  });
});

describe("the tokenizer's files", () => {
  const chat_template = "{{ bos_token }}{{ pad_token }}.";
  const promptOf = async (path: string, variables = {}) =>
    (await Tokenizer.read(path)).encodeChat([{ role: "user", content: "" }], variables).ids;

  test.each([
    [{}, { bos_token: "<|start|>" }, [START, 46]],
    [
      { bos_token: "<|end|>" },
      { bos_token: { content: "<|start|>" }, pad_token: "<|end|>" },
      [START, END, 46],
    ],
    [{ added_tokens_decoder: {} }, { bos_token: "<|start|>" }, [46]],
    [{ bos_token: "<b>", added_tokens_decoder: { 258: { content: "<b>", special: true } } }, {}, [258, 46]],
    [
      {
        tokenizer_class: "LlamaTokenizerFast",
        added_tokens_decoder: { 258: { content: "<s>", special: true } },
      },
      {},
      [258, 46],
    ],
  ])("name special tokens as transformers reads them: %j and the map %j", async (config, map, ids) => {
    const path = writeTokenizer(folder(), { chat_template, ...config });
    writeFileSync(join(path, "special_tokens_map.json"), JSON.stringify(map));
    expect(await promptOf(path)).toEqual(ids);
  });

  test("may have a template of its own for tools", async () => {
    const listed = [
      { name: "default", template: "a" },
      { name: "tool_use", template: "b" },
    ];
    const path = writeTokenizer(folder(), { chat_template: listed });
    expect([await promptOf(path), await promptOf(path, { tools: [] })]).toEqual([[97], [98]]);
    writeFileSync(join(path, "chat_template.jinja"), "c");
    expect(await promptOf(path, { tools: [] })).toEqual([99]);
    mkdirSync(join(path, "additional_chat_templates"));
    writeFileSync(join(path, "additional_chat_templates/tool_use.jinja"), "d");
    expect([await promptOf(path), await promptOf(path, { tools: [] })]).toEqual([[99], [100]]);
  });
});
