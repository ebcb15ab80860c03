/**
 * Samples a token as cuda/megakernel/decode/draw.cuh does. The sample is the argmax of logit / temperature plus Gumbel
 * noise, and top-k and top-p become a bound on the distance from the largest logit, which a radix select finds. So
 * nothing is sorted.
 */
import { expOfMinus } from "./logits.js";
import { gumbel, gumbelBound, noiseBits, noiseStream } from "./noise.js";
import type { Sampling } from "./options.js";

/** Distances have 24 bits, in units of 2^-18. Tokens at one distance tie, and are kept or dropped together. */
const DISTANCE_UNITS = 2 ** 18;
const FARTHEST = 2 ** 24 - 1;
const DIGIT_BITS = 12;
const MAX_NOISE = gumbelBound(0);
/** A token this far below the largest, after the temperature, has a top-p weight that rounds to 0. */
const WEIGHTLESS = 31 * Math.LN2;
/** How far below the largest logit top-k first looks for its tokens. */
const TOP_K_REACH = 12;

// Scratch memory, which all answers share.
const bins = new Float64Array(2 ** DIGIT_BITS);
/** The tokens that may still be drawn, and their distances. */
let ids = new Int32Array(0);
let distances = new Int32Array(0);

/** Draws the successor of the token at `position`. `best` has the largest logit. */
export function draw(
  logits: Float32Array,
  best: number,
  { temperature, topK, topP, seed }: Sampling,
  minP: number,
  position: number,
): number {
  if (ids.length < logits.length)
    [ids, distances] = [new Int32Array(logits.length), new Int32Array(logits.length)];
  const largest = logits[best]!;
  const inverse = Math.fround(1 / temperature);
  const stream = noiseStream(seed, position);
  // A token can win only if the most noise would lift it over the likeliest token with its own noise.
  const toBeat = gumbel(noiseBits(stream[0]!, stream[1]!, best));
  const reach = Math.min(MAX_NOISE - toBeat, -Math.log(minP));
  // Top-p also counts the weight of tokens that cannot win.
  const floor = largest - temperature * (topP < 1 ? WEIGHTLESS : reach);
  const nearFloor = topK > 0 ? Math.max(floor, largest - TOP_K_REACH) : floor;
  let count = gather(logits, nearFloor);
  if (count <= topK && nearFloor > floor) count = gather(logits, floor);

  const limitsCount = topK > 0 && topK < count;
  if (limitsCount || topP < 1) measure(logits, count, largest, inverse);
  if (limitsCount) count = narrow(count, 0, () => topK);
  if (topP < 1)
    count = narrow(count, Math.min(inverse, 1) / DISTANCE_UNITS, (total) =>
      Math.max(1, Math.floor(total * topP)),
    );
  return noisyArgmax(logits, count, best, inverse, reach, stream);
}

/** Lists the tokens whose logits reach `floor`, and returns their number. */
function gather(logits: Float32Array, floor: number): number {
  const listed = ids;
  let count = 0;
  for (let id = 0; id < logits.length; id++) {
    // Without a branch, which would often be mispredicted.
    listed[count] = id;
    count += +(logits[id]! >= floor);
  }
  return count;
}

function measure(logits: Float32Array, count: number, largest: number, inverse: number): void {
  const scale = Math.max(inverse, 1) * DISTANCE_UNITS;
  for (let i = 0; i < count; i++)
    distances[i] = Math.min(Math.fround(Math.fround(largest - logits[ids[i]!]!) * scale), FARTHEST);
}

/**
 * The radix select. Keeps the fewest nearest tokens that together weigh `wantedOf(total weight)`, and returns their
 * number. A token's weight falls by `decay` for each unit of distance, so with no decay this counts tokens.
 */
function narrow(count: number, decay: number, wantedOf: (total: number) => number): number {
  const weightOf = (distance: number) =>
    decay === 0 ? 1 : Math.floor(expOfMinus(distance * decay) * 2 ** 31);
  let bound = 0;
  let wanted = 0;
  for (let shift = DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
    bins.fill(0);
    let total = 0;
    for (let i = 0; i < count; i++) {
      const distance = distances[i]!;
      if (distance < bound) continue;
      const weight = weightOf(distance);
      bins[(distance - bound) >> shift]! += weight;
      total += weight;
    }
    if (shift > 0) wanted = wantedOf(total);
    let digit = 0;
    for (; bins[digit]! < wanted; digit++) wanted -= bins[digit]!;
    bound += digit << shift;
    count = keepBelow(count, bound + (1 << shift));
  }
  return count;
}

function keepBelow(count: number, limit: number): number {
  let kept = 0;
  for (let i = 0; i < count; i++) {
    if (distances[i]! >= limit) continue;
    ids[kept] = ids[i]!;
    distances[kept++] = distances[i]!;
  }
  return kept;
}

function noisyArgmax(
  logits: Float32Array,
  count: number,
  best: number,
  inverse: number,
  reach: number,
  stream: Int32Array,
): number {
  const largest = logits[best]!;
  const [high, low] = [stream[0]!, stream[1]!];
  let highest = gumbel(noiseBits(high, low, best));
  for (let i = 0; i < count; i++) {
    const id = ids[i]!;
    const below = (largest - logits[id]!) * inverse;
    if (below > reach) continue;
    const bits = noiseBits(high, low, id);
    if (gumbelBound(bits) - below < highest) continue;
    const score = gumbel(bits) - below;
    if (score > highest) [best, highest] = [id, score];
  }
  return best;
}
