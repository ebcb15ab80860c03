/** Times answers through `model.generate`. */
import type { Model } from "node-kernels/llm";
import { randomTokens } from "./random-model.js";

// Random weights repeat themselves, which would flatter drafts.
const ENDLESS = { stopTokens: [], speculate: false };
let seed = 0;
export const newPrompt = (model: Model, length: number) => randomTokens(length, model.vocabularySize, ++seed);

/** When each token came, until `goesOn` says that there are enough. */
export async function tokenTimes(
  model: Model,
  prompt: number[],
  goesOn: (count: number) => boolean,
): Promise<number[]> {
  const times: number[] = [];
  const answer = model.generate(prompt, ENDLESS);
  while (!(await answer.next()).done && goesOn(times.push(performance.now())));
  await answer.return?.();
  return times;
}

/** Prompts that are already cached, so that their answers start together. */
export async function prefilled(model: Model, lengths: number[]): Promise<number[][]> {
  const prompts = lengths.map((length) => newPrompt(model, length));
  await Promise.all(prompts.map((prompt) => model.generate(prompt, { maxTokens: 0 }).next()));
  return prompts;
}

/** Tokens a second, of all answers together, while all of them run. */
export async function decodeRate(model: Model, lengths: number[], steps: number): Promise<number> {
  const prompts = await prefilled(model, lengths);
  const answers = await Promise.all(
    prompts.map((prompt) => tokenTimes(model, prompt, (count) => count <= steps)),
  );
  const middles = answers.map((times) => times.slice(1));
  const [start, end] = [
    Math.max(...middles.map((times) => times[0]!)),
    Math.min(...middles.map((times) => times.at(-1)!)),
  ];
  if (end <= start)
    throw new Error("The answers did not run together. The device has too little memory for them.");
  const whileAllRun = middles.map((times) => times.filter((time) => time >= start && time <= end));
  return whileAllRun.reduce(
    (sum, times) => sum + (1000 * (times.length - 1)) / (times.at(-1)! - times[0]!),
    0,
  );
}
