// Sampling as its documentation states it, with a sort and in double precision.
import { expect } from "vitest";

/** The Gumbel noise of the kernels, line by line. */
const STEP = 0x9e3779b97f4a7c15n;
function splitMix(bits: bigint) {
  bits &= 2n ** 64n - 1n;
  bits = ((bits ^ (bits >> 30n)) * 0xbf58476d1ce4e5b9n) % 2n ** 64n;
  bits = ((bits ^ (bits >> 27n)) * 0x94d049bb133111ebn) % 2n ** 64n;
  return bits ^ (bits >> 31n);
}
function noiseAt(seed: number, position: number) {
  const stream = splitMix(splitMix(BigInt(seed) + STEP) + BigInt(position) * STEP);
  return (id: number) =>
    -Math.log(-Math.log1p(-(Number(splitMix(stream + BigInt(id) * STEP) >> 32n) + 0.5) / 2 ** 32));
}

function adjust(logits: Float32Array, tokens: number[], options) {
  const { repetitionPenalty = 1, presencePenalty = 0, frequencyPenalty = 0, logitBias = {} } = options;
  const adjusted = logits.slice();
  for (const [id, bias] of Object.entries(logitBias)) adjusted[id] += bias;
  const answer = tokens.slice(options.promptLength);
  for (const id of new Set(tokens)) {
    const count = answer.filter((other) => other === id).length;
    adjusted[id] *= adjusted[id] > 0 ? 1 / repetitionPenalty : repetitionPenalty;
    adjusted[id] -= (count > 0 ? presencePenalty : 0) + count * frequencyPenalty;
  }
  const allowed = options.allowed && new Set(options.allowed);
  return allowed ? adjusted.map((logit, id) => (allowed.has(id) ? logit : -Infinity)) : adjusted;
}

/** The token after `tokens`, or undefined if the logits are not finite. It filters in the order of `transformers`. */
export function plainChoice(given: Float32Array, tokens: number[], options): number | undefined {
  const { temperature = 0, topK = 0, topP = 1, minP = 0, seed } = options;
  const logits = adjust(given, tokens, options);
  const largest = logits.reduce((most, logit) => Math.max(most, logit));
  if (!Number.isFinite(largest)) return undefined;
  if (temperature === 0) return logits.indexOf(largest);
  const score = (id: number) => (logits[id] - largest) / temperature;
  // No noise lifts a token from further down.
  const ranked = [...logits.keys()].filter((id) => score(id) > -30).sort((a, b) => logits[b] - logits[a]);
  const downTo = (last: number) => ranked.filter((id) => logits[id] >= logits[last]);
  let kept = topK > 0 && topK < ranked.length ? downTo(ranked[topK - 1]) : ranked;
  let left = topP * kept.reduce((sum, id) => sum + Math.exp(score(id)), 0);
  if (topP < 1) kept = downTo(kept.find((id) => (left -= Math.exp(score(id))) <= 0));
  kept = kept.filter((id) => Math.exp(score(id)) >= minP);
  const noise = noiseAt(seed, tokens.length - 1);
  const noisy = kept.map((id) => score(id) + noise(id));
  return kept[noisy.indexOf(noisy.reduce((most, value) => Math.max(most, value)))];
}

/** A matcher for a token's `logprobs`. */
export function plainLogprobs(logits: Float32Array, id: number, alternatives: number) {
  const logTotal = Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit), 0));
  const entry = (id: number) => ({ id, logprob: expect.closeTo(logits[id] - logTotal, 4) });
  const ranked = alternatives > 0 ? [...logits.keys()].sort((a, b) => logits[b] - logits[a]) : [];
  return { ...entry(id), top: ranked.slice(0, alternatives).map(entry) };
}
