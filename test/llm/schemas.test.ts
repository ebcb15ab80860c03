// Answers under a JSON schema, checked by ajv.
import { createHash } from "node:crypto";
import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import Ajv from "ajv/dist/2020.js";
import addFormats from "ajv-formats";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { answerChat } from "../../lib/llm/chat/answer.js";
import { spacedJson } from "../../lib/llm/chat/generic-tools.js";
import { prepareChat } from "../../lib/llm/chat/prepare.js";
import { GrammarPool } from "../../lib/llm/grammar/grammar-pool.js";
import { allows as inMask } from "../../lib/llm/grammar/masks.js";
import { Model } from "../../lib/llm/model.js";
import { sentencePieceBytes } from "../../lib/llm/text/token-bytes.js";
import { babbling, chat, saying, start, tokenizerWith, user } from "./chat-models.js";
import { collect, END, failure, TEMPLATE, useFolders } from "./models.js";
import { randomSchemas } from "./random-schemas.js";
import { scripted } from "./scripted-executor.js";

const folder = useFolders();
const tokenizer = await tokenizerWith(folder(), TEMPLATE);
const ajv = addFormats(new Ajv({ strict: false, logger: false }));
const babble = (schema, seed: number) =>
  chat(tokenizer, babbling(tokenizer), { schema, seed, temperature: 1, maxTokens: 400 });
const grammarOf = (schema) => prepareChat(tokenizer, [user("Hi")], { schema }).grammar;
const pool = new GrammarPool(tokenizer, []);

/** Whether a model could give this text as its whole answer. */
async function allows(schema, text: string, by = pool) {
  const constraint = await by.constrain(grammarOf(schema), [END]);
  try {
    for (const id of [...Buffer.from(text), END]) {
      if (!inMask(await constraint.allowed(), id)) return false;
      constraint.accept(id);
    }
    return true;
  } finally {
    constraint.dispose();
  }
}

test("every answer that ends normally is valid, over 600 random schemas", async () => {
  let ended = 0;
  for (const [seed, schema] of randomSchemas(600).entries()) {
    const answer = await babble(schema, seed).catch((error) => {
      expect(error.message, JSON.stringify(schema)).toMatch(/allows no value|beside "enum"/);
    });
    if (answer?.reason !== "stop") continue;
    ended++;
    expect(
      ajv.validate(schema, JSON.parse(answer.text)),
      `${answer.text} under ${JSON.stringify(schema)}`,
    ).toBe(true);
  }
  expect(ended).toBeGreaterThanOrEqual(500);
}, 120_000);

test("a number is allowed exactly if it is in range", async () => {
  const decimal = fc
    .tuple(fc.integer({ min: -1300, max: 1300 }), fc.constantFrom(1, 10, 1000))
    .map(([a, b]) => a / b);
  const keywords = fc.tuple(
    fc.constantFrom("minimum", "exclusiveMinimum"),
    fc.constantFrom("maximum", "exclusiveMaximum"),
  );
  const property = fc.asyncProperty(
    fc.constantFrom("integer", "number"),
    keywords,
    decimal,
    decimal,
    async (type, [low, high], a, b) => {
      const schema = { type: [type, "null"], [low]: Math.min(a, b), [high]: Math.max(a, b) };
      for (const value of [
        a,
        b,
        Math.floor(a),
        Math.ceil(b),
        +(a + 0.001).toFixed(3),
        +(b - 0.01).toFixed(3),
        0,
      ])
        expect(await allows(schema, String(value)), `${value}`).toBe(ajv.validate(schema, value));
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 40 });
});

test.each([
  [{ enum: ["xc", "ab", "ac"] }, '"ac"', '"xb"'],
  [{ type: "string", maxLength: 9 }, String.raw`"😀é\n\"\u00e91234"`, String.raw`"😀é\n\"\u00e912345"`],
  [{ type: "string", maxLength: 300 }, `"${"a".repeat(300)}"`, `"${"a".repeat(301)}"`],
  [{ type: "string", minLength: 2 }, '"😀😀"', String.raw`"\ud83d\ude00"`],
  [
    { type: "array", items: { type: "null" }, maxItems: 150 },
    `[${Array(150).fill("null").join(", ")}]`,
    `[${Array(151).fill("null").join(", ")}]`,
  ],
  [{ type: "array", items: [{ type: "null" }], additionalItems: false }, "[null]", "[null, null]"],
  [{ type: "string", pattern: String.raw`^\p{Lu}\_$` }, '"É_"', '"é_"'],
  [{ type: "string", format: "date" }, '"2024-02-29"', '"2023-02-29"'],
  [
    { type: "string", format: "uri", maxLength: 2083 },
    `"https://a.de/${"a".repeat(2000)}"`,
    `"https://a.de/${"a".repeat(2071)}"`,
  ],
  [
    { type: "string", format: "email", maxLength: 40 },
    `"${"a".repeat(34)}@b.de"`,
    `"${"a".repeat(36)}@b.de"`,
  ],
  [{ type: "string", pattern: "^.{1,5000}$" }, `"${"é".repeat(5000)}"`, `"${"é".repeat(5001)}"`],
  [{ type: "string", pattern: "^.{1,5000}$" }, '"a"', '"a\\nb"'],
  [{ type: "string", pattern: "^[a\\]]{2,200}$", maxLength: 3 }, '"a]a"', '"a"'],
  [
    { type: "string", pattern: "^a+$", minLength: 8, maxLength: 64 },
    `"${"a".repeat(63)}"`,
    `"${"a".repeat(65)}"`,
  ],
  [{ type: "integer", nullable: true }, "null", "1.5"],
  [{ type: "object" }, '{"a": [1.5e-3, {"b": null}], "": true}', "[]"],
])("%j allows one answer, and not a similar one", async (schema, good, bad) => {
  expect([await allows(schema, good), await allows(schema, bad)]).toEqual([true, false]);
});

describe.each(["draft-7", "draft-2020-12"])("zod's schemas in %s", (target) => {
  const Tree = z.object({
    get children() {
      return z.array(Tree).max(1);
    },
  });
  const cases = [
    [
      z.object({ n: z.int(), p: z.number().positive().max(1), s: z.string().min(1).max(500).nullable() }),
      { n: -5, p: 0.25, s: "a" },
    ],
    [
      z.tuple([z.email(), z.url(), z.uuid()]),
      ["a.b@c.de", "https://a.de/b?c=d#e", "123e4567-e89b-42d3-a456-426614174000"],
    ],
    [
      z.tuple([z.iso.datetime(), z.iso.time(), z.iso.duration(), z.ipv4()]),
      ["2024-02-29T12:00:00Z", "12:30", "P1DT2H", "10.0.0.1"],
    ],
    [z.string().startsWith("a").endsWith("b").min(3), "a-b"],
    [z.email().max(254), "ada@example.com"],
    [z.record(z.enum(["a", "b"]), z.boolean()), { a: true, b: false }],
    [
      z.discriminatedUnion("is", [
        z.object({ is: z.literal(1), tree: Tree }),
        z.object({ is: z.literal(2) }),
      ]),
      { is: 2 },
    ],
  ];
  test.each(cases)("allow what zod does, and only that: %#", async (type, value) => {
    const schema = z.toJSONSchema(type, { target });
    expect(await allows(schema, spacedJson(value))).toBe(true);
    const { text, reason } = await babble(schema, 1);
    if (reason === "stop") expect(type.safeParse(JSON.parse(text)).error).toBeUndefined();
  });
});

const circular = {};
circular.items = circular;
test.each([
  [{ type: "integer", multipleOf: 3 }, /"multipleOf"/],
  [{ properties: { a: { uniqueItems: true } } }, /"uniqueItems"/],
  [{ not: { type: "null" } }, /"not"/],
  [{ if: {}, then: {} }, /"if"/],
  [{ patternProperties: {} }, /"patternProperties"/],
  [{ oneOf: [{ type: "number" }, { type: "integer" }] }, /"oneOf".*"anyOf"/],
  [{ city: "string", title: "string" }, /any value, since "city"/],
  [{ name: "place", schema: { type: "object" } }, /any value, since "name"/],
  [{ type: "text" }, /"type".*"text"/],
  [{ format: "regex" }, /"format".*"regex"/],
  [{ pattern: "(a+)\\1" }, /"pattern"/],
  [{ pattern: "\\bword" }, /"pattern"/],
  [{ pattern: "(" }, /"pattern"/],
  [{ $ref: "https://example.com/schema" }, /"\$ref"/],
  [{ $ref: "#" }, /in a circle/],
  [{ type: "integer", minimum: 0.2, maximum: 0.8 }, /allows no value/],
  [{ pattern: "a[ab]{30}$" }, /too complex/],
  [{ allOf: Array.from({ length: 40 }, () => ({ anyOf: [{}, {}] })) }, /too complex/],
  [{ allOf: Array.from({ length: 20_000 }, () => ({})) }, /too complex/],
  [{ pattern: "\\p{L}".repeat(3000) }, /"pattern".*too complex/],
  [{ minLength: 1e9 }, /too complex/],
  [{ description: "a".repeat(600_000) }, /500000 characters/],
  [circular, /must be JSON/],
  [z.string(), /plain object/],
])("a schema that cannot be enforced is refused by the call itself: %#", (schema, message) => {
  expect(() => start(tokenizer, () => END, { schema })).toThrow(
    expect.objectContaining(failure("INVALID_ARGUMENT", message)),
  );
});

test("an answer under a schema ends even with no stop tokens", async () => {
  const answer = await chat(tokenizer, saying(tokenizer, "truest"), {
    schema: { type: "boolean" },
    stopTokens: [],
  });
  expect(answer).toMatchObject({ text: "true", reason: "stop" });
});

test("batching and speculation change no answer under a schema", async () => {
  const prepared = [20, 21, 22, 23].map((minItems) => {
    const schema = {
      type: "array",
      items: { enum: ["information", "in formation"] },
      minItems,
      maxItems: 30,
    };
    return prepareChat(tokenizer, [user("Hi")], { schema });
  });
  const answers = (sequences: number, speculate: boolean) => {
    const { runner } = scripted(babbling(tokenizer), {
      tokenizer,
      sequences,
      vocabularySize: tokenizer.size + 40,
    });
    return Promise.all(
      prepared.map((one, seed) => collect(answerChat(runner, one, { temperature: 1, seed, speculate }))),
    );
  };
  const [alone, together, drafted] = [
    await answers(1, false),
    await answers(4, true),
    await answers(1, true),
  ];
  for (const other of [together, drafted])
    expect(other.map(({ text }) => text)).toEqual(alone.map(({ text }) => text));
  expect(drafted.some(({ acceptedTokens }) => acceptedTokens > 0)).toBe(true);
});

test("a SentencePiece token gives its bytes", () => {
  const bytes = ["\u2581caf", "<0xC3>", "<0xA9>", "\u2581<0x41>"].map(sentencePieceBytes);
  expect(String(Buffer.concat(bytes))).toBe(" café <0x41>");
});

describe("the grammar threads", () => {
  // Each state of a counted repetition has to try all these long tokens, which takes minutes.
  const bytesOf = (id: number) =>
    id <= END ? tokenizer.bytesOf(id) : Buffer.from(createHash("sha512").update(`${id}`).digest("hex"));
  const large = { size: 5000, isText: (id) => id !== END, bytesOf };

  test("serve other answers while a slow grammar compiles, and give that up at the limit", async () => {
    const limited = new GrammarPool(large, [], 4000);
    const running = await limited.constrain(grammarOf({ type: "array" }), [END]);
    let failed;
    const slow = limited
      .constrain(grammarOf({ pattern: "^#[0-9a-f]{1,2000}$" }), [END])
      .catch((error) => (failed = error));
    running.accept(91);
    expect(inMask(await running.allowed(), 93)).toBe(true);
    expect(await allows({ type: "null" }, "null", limited)).toBe(true);
    expect(failed).toBeUndefined();
    expect(await slow).toMatchObject(failure("INVALID_ARGUMENT", /takes over 4 s to compile/));
    running.dispose();
    expect(await allows({ type: "boolean" }, "true", limited)).toBe(true);
  });

  test("give up a slow grammar once no answer waits for it", async () => {
    const pool = new GrammarPool(large, [], 600_000);
    const grammar = grammarOf({ pattern: "^#[0-9a-f]{1,2000}$" });
    const [first, second] = [new AbortController(), new AbortController()];
    let ended = 0;
    const waits = [first, second].map(({ signal }) =>
      pool.constrain(grammar, [END], signal).finally(() => ended++),
    );
    const outcomes = Promise.allSettled(waits);
    first.abort();
    await setTimeout(1500);
    expect(ended).toBe(0);
    second.abort();
    expect(await outcomes).toMatchObject(Array(2).fill({ reason: { name: "AbortError" } }));
    expect(await allows({ type: "null" }, "null", pool)).toBe(true);
  });

  test("share a crowd of answers, each of which keeps its own place in the grammar", async () => {
    const pool = new GrammarPool(tokenizer, []);
    const grammar = grammarOf({ enum: [10, 21] });
    const distinctMasks = async () => {
      const crowd = await Promise.all(Array.from({ length: 20 }, () => pool.constrain(grammar, [END])));
      crowd.forEach((constraint, at) => constraint.accept(49 + (at % 2)));
      const masks = await Promise.all(crowd.map(async (constraint) => constraint.allowed()));
      crowd.forEach((constraint) => constraint.dispose());
      masks.forEach((mask, at) =>
        expect([inMask(mask, 48), inMask(mask, 49)]).toEqual([at % 2 === 0, at % 2 === 1]),
      );
      return new Set(masks).size;
    };
    // A thread sends its equal masks as one array, so there are two for each thread.
    expect(await distinctMasks()).toBe(2);
    while ((await distinctMasks()) !== 6) await setTimeout(100);
  });

  test("end when their model is disposed of, also during an answer", async () => {
    const own = await tokenizerWith(folder(), TEMPLATE);
    const started = once(process, "worker");
    const model = new Model(scripted(() => 49, { tokenizer: own, vocabularySize: own.size }).runner);
    const answer = model.chat([user("Hi")], { schema: { type: "integer" } });
    await answer.next();
    const [worker] = await started;
    model.dispose();
    await Promise.all([once(worker, "exit"), collect(answer).catch(() => undefined)]);
    expect(worker.threadId).toBe(-1);
  });

  test("follow more different schemas at once than there are threads", async () => {
    const constraints = await Promise.all(
      Array.from({ length: 14 }, (_, at) => pool.constrain(grammarOf({ const: at % 10 }), [END])),
    );
    for (const [at, constraint] of constraints.entries()) {
      const mask = await constraint.allowed();
      expect([...Array(10).keys()].filter((digit) => inMask(mask, 48 + digit))).toEqual([at % 10]);
      constraint.dispose();
    }
  });
});
