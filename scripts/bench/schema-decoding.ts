// `npm run bench -- schema-decoding TOKENIZER [shape]`: chats under a JSON schema beside free ones, on random weights.
// The tokenizer is a repo or a folder, and should be that of the shape's model.
import { setTimeout } from "node:timers/promises";
import { loadModel, type ChatOptions } from "node-kernels/llm";
import { z } from "zod";
import { median, report, type Row } from "./harness.js";
import { chatFolderOfShape } from "./support/model-folders.js";

const TOKENS = 128;
const ROUNDS = 3;
const TARGET = 0.85;
/** Llama 3.2's own settings. Random weights repeat themselves, which would flatter drafts. */
const SAMPLING = { temperature: 0.6, topK: 50, topP: 0.9, speculate: false, maxTokens: TOKENS };
/** Time for the grammar threads that a first crowd of answers has started. */
const THREADS_START_MS = 2100;

// Random weights seldom close a string, so the first schema stays in one, and the second's limits force it on.
const short = z.string().max(24);
const SCHEMAS = {
  "long strings": z.array(z.object({ title: z.string(), text: z.string() })).min(8),
  "short fields": z
    .array(
      z.object({
        name: short,
        age: z.int().min(0).max(120),
        role: z.enum(["keeper", "pilot"]),
        tags: z.array(short).max(2),
      }),
    )
    .min(12),
};

const [tokenizer, shape = "Llama-3.2-1B"] = process.argv.slice(2);
if (!tokenizer) throw new Error("Name a tokenizer, such as meta-llama/Llama-3.2-1B-Instruct.");
using model = await loadModel(await chatFolderOfShape(shape, tokenizer), { sequences: 64, maxContext: 1024 });
let seed = 0;

/** Tokens a second of all answers together, from when each has its first token. */
async function rate(sequences: number, options: ChatOptions): Promise<number> {
  let [started, start, tokens] = [0, 0, 0];
  const read = async () => {
    const answer = model.chat([{ role: "user", content: "List some people." }], {
      ...SAMPLING,
      ...options,
      seed: ++seed,
    });
    await answer.next();
    if (++started === sequences) start = performance.now();
    while (!(await answer.next()).done) if (started === sequences) tokens++;
  };
  await Promise.all(Array.from({ length: sequences }, read));
  return (1000 * tokens) / (performance.now() - start);
}

const schemas = Object.entries(SCHEMAS).map(([name, type]) => ({ name, schema: z.toJSONSchema(type) }));
const warmUp = async () => {
  for (const { schema } of schemas) await rate(64, { schema, maxTokens: 16 });
};
// Each schema spreads to more threads in one of the first two rounds.
for (const wait of [THREADS_START_MS, THREADS_START_MS / 3, 0]) await warmUp().then(() => setTimeout(wait));

const rows: Row[] = [];
for (const sequences of [1, 64]) {
  const cases = [{ stopTokens: [] }, ...schemas.map(({ schema }) => ({ schema }))];
  const rates = cases.map((): number[] => []);
  for (let round = 0; round < ROUNDS; round++)
    for (const [index, options] of cases.entries()) rates[index]!.push(await rate(sequences, options));
  const [peer, ...constrained] = rates.map(median);
  for (const [index, ours] of constrained.entries())
    rows.push({
      work: `${sequences} × ${schemas[index]!.name}`,
      ours,
      peer,
      unit: "tok/s",
      isRate: true,
      speedup: TARGET,
    });
}
report("Free decoding", rows);
