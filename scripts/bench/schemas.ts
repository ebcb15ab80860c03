// What a JSON schema costs: writing its grammar, compiling that, and each token's mask, on a real vocabulary.
//   tsx scripts/bench/schemas.ts [MODEL]
// A mask should take far less than a decoding step of 800 µs. The last column is what a decoding step waits for.
import { z } from "zod";
import { spacedJson } from "../../lib/llm/chat/generic-tools.js";
import { prepareChat } from "../../lib/llm/chat/prepare.js";
import type { PromptOptions } from "../../lib/llm/chat/options.js";
import { GrammarPool } from "../../lib/llm/grammar/grammar-pool.js";
import { allows } from "../../lib/llm/grammar/masks.js";
import { openEngine } from "../../lib/llm/grammar/xgrammar.js";
import { loadTokenizer } from "../../lib/llm/load-tokenizer.js";

const PROSE = 'She kept the lighthouse for forty years, and wrote "all well" in its log each night. '.repeat(
  4,
);
const person = { name: "Ada Lovelace", age: 36, height: 1.65, tags: ["maths", "engines"], story: PROSE };
const Person = z.object({
  name: z.string(),
  age: z.int(),
  height: z.number(),
  tags: z.array(z.string()),
  story: z.string(),
});
const account = {
  email: "ada@example.com",
  created: "2024-02-29T12:00:00Z",
  site: "https://example.com/about",
};
const Account = z.object({ email: z.email().max(254), created: z.iso.datetime(), site: z.url().max(2083) });
const tool = (index: number) => ({ name: `tool_${index}`, parameters: z.toJSONSchema(Person) });

const CASES: [string, PromptOptions, string][] = [
  ["JSON mode", { schema: { type: "object" } }, spacedJson(person)],
  ["Five fields", { schema: z.toJSONSchema(Person) }, spacedJson(person)],
  [
    "With maxLength",
    {
      schema: z.toJSONSchema(Person.extend({ name: z.string().min(1).max(40), story: z.string().max(1000) })),
    },
    spacedJson(person),
  ],
  ["Email, date-time, URL", { schema: z.toJSONSchema(Account) }, spacedJson(account)],
  [
    "One of 20 tools",
    { tools: Array.from({ length: 20 }, (_, index) => tool(index)), toolChoice: "required" },
    `<tool_call>\n${spacedJson({ name: "tool_7", arguments: person })}\n</tool_call>`,
  ],
  ["Text beside tools", { tools: [tool(0)], parallelToolCalls: false }, PROSE],
];

/** The processor time, which other programs on the machine disturb less than the clock's. */
async function timed<Result>(work: () => Result | Promise<Result>): Promise<[Result, number]> {
  const start = process.cpuUsage();
  const result = await work();
  const { user, system } = process.cpuUsage(start);
  return [result, user + system];
}

const median = (values: number[]) => Math.round(values.sort((a, b) => a - b)[values.length >> 1]!);

const tokenizer = await loadTokenizer(process.argv[2] ?? "HuggingFaceTB/SmolLM2-135M-Instruct");
const stopTokens = [tokenizer.endToken!];
const engine = await openEngine(
  Array.from({ length: tokenizer.size }, (_, id) =>
    tokenizer.isText(id) ? tokenizer.bytesOf(id) : new Uint8Array(),
  ),
);
const pool = new GrammarPool(tokenizer, []);
const rows: Record<string, Record<string, number>> = {};
// The first round warms up the JIT. In the second, preparing finds the grammar in its cache, so the first time is kept.
for (const [name, options, answer] of [...CASES, ...CASES]) {
  const [{ grammar }, writing] = await timed(() =>
    prepareChat(tokenizer, [{ role: "user", content: "Hi" }], options),
  );
  const [compiled, compiling] = await timed(() => engine.compile(grammar!));
  const matcher = await engine.match(compiled, grammar!, stopTokens);
  const constraint = await pool.constrain(grammar!, stopTokens);
  const [masks, waits]: [number[], number[]] = [[], []];
  const ids = tokenizer.encodePiece(answer);
  await matcher.next();
  for (const id of ids) masks.push((await timed(() => matcher.next(id)))[1]);
  let mask = await constraint.allowed();
  for (const id of ids) {
    const start = performance.now();
    constraint.accept(id);
    mask = await constraint.allowed();
    waits.push(1000 * (performance.now() - start));
  }
  if (!allows(mask!, stopTokens[0]!)) throw new Error(`${name}: the grammar does not let the answer end.`);
  constraint.dispose();
  rows[name] = {
    "prepare, ms": rows[name]?.["prepare, ms"] ?? Math.round(writing / 1000),
    "compile, ms": Math.round(compiling / 1000),
    "median mask, µs": median(masks),
    "mean mask, µs": Math.round(masks.reduce((sum, time) => sum + time) / masks.length),
    "median with the thread, µs": median(waits),
  };
}
console.log(`A vocabulary of ${tokenizer.size} tokens`);
console.table(rows);
