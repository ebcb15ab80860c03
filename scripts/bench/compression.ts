// `npm run bench -- compression [MODEL [SCORER [tuning]]]`: how many questions on a text a model still answers once the
// text is compressed, beside the whole text, and beside random chunks and the text's start at the same budget.
// A language model wrote the text and the questions.
import { table } from "../../lib/cli/common/output.js";
import { answerChat } from "../../lib/llm/chat/answer.js";
import { compress, planCompression, type Ranker } from "../../lib/llm/compress/compress.js";
import { loadModel } from "../../lib/llm/index.js";
import { HELD_OUT, TUNING } from "./support/questions.js";
import { randomTokens } from "./support/random-model.js";
import { CODE, NOTICE, RECIPE } from "./support/tasks.js";

const KEEP = 0.1;
const [MODEL, SCORER] = ["HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"];
const ANSWER = { maxTokens: 28, temperature: 0, repetitionPenalty: 1 };

const [name = MODEL, scorer = SCORER, set] = process.argv.slice(2);
const questions = set === "tuning" ? TUNING : HELD_OUT;
using model = await loadModel(name, { scorer, maxContext: 8192 });
const target = { tokenizer: model.tokenizer!, maxContext: model.maxContext };
// The passages of both sets and three other texts, mixed. They are more than the scorer reads in one window.
const passages = [NOTICE, CODE, RECIPE, ...[...TUNING, ...HELD_OUT].map(([passage]) => passage)];
const text = passages.map((_, index) => passages[(5 + index * 27) % passages.length]).join("\n\n");

function fourGrams(words: string): string[] {
  const ids = target.tokenizer.encode(` ${words.toLowerCase()}`);
  return ids.slice(3).map((_, at) => ids.slice(at, at + 4).join());
}
for (const [passage, question] of questions) {
  if (fourGrams(question).some((gram) => fourGrams(passage).includes(gram)))
    throw new Error(`"${question}" shares four tokens in a row with its passage.`);
}

let seed = 0;
const byAttention: Ranker = (chunks, question) => model.compressor!.scorer.rank(chunks, question);
const METHODS: [name: string, keep: number, rank: Ranker][] = [
  ["The whole prompt", 1, byAttention],
  ["Chunks by attention", KEEP, byAttention],
  ["Random chunks", KEEP, ({ length }) => Promise.resolve(randomTokens(length, 2 ** 20, ++seed))],
  ["Truncation", KEEP, (chunks) => Promise.resolve(chunks.map((_, index) => -index))],
];

const rows = [["Prompt", "Mean tokens", "Has the answer", `Right, of ${questions.length}`]];
const scores: number[] = [];
for (const [method, keep, rank] of METHODS) {
  let [tokens, present, right] = [0, 0, 0];
  for (const [, question, answer] of questions) {
    const messages = [
      { role: "system", content: "Answer the question from the text, in one short sentence." },
      { role: "user", content: `${text}\n\nQuestion: ${question}` },
    ];
    const prompt = planCompression(target, { messages, options: {} }, { keep });
    const { ids, chat } = await compress(target, prompt, rank, ANSWER.maxTokens);
    let reply = "";
    for await (const token of answerChat(model.runner, chat!, ANSWER)) reply += token.text;
    const expected = new RegExp(`\\b${answer}(e?s)?\\b`, "i");
    tokens += ids.length;
    present += Number(expected.test(target.tokenizer.decode(ids)));
    right += Number(expected.test(reply));
  }
  scores.push(right);
  rows.push([method, ...[Math.round(tokens / questions.length), present, right].map(String)]);
  console.error(rows.at(-1)!.join(", "));
}
const { user, system } = process.cpuUsage();
console.log(
  `${name}, scored by ${scorer}, keeping ${KEEP}; ${Math.round((user + system) / 1e6)} s of CPU time`,
);
console.log(table(rows).join("\n"));
if (scores[1]! <= Math.max(...scores.slice(2))) process.exitCode = 1;
