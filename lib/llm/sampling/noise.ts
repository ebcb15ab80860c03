/**
 * The Gumbel noise of `Noise` in cuda/megakernel/decode/logits.cuh, from the same random bits. It depends only on the
 * seed, the position and the token, so a seed means the same on every executor and in every batch.
 */

/** SplitMix64's increment and multipliers, each as its high and low 32 bits. */
const [STEP_HIGH, STEP_LOW] = [0x9e3779b9, 0x7f4a7c15];
const [FIRST_HIGH, FIRST_LOW] = [0xbf58476d, 0x1ce4e5b9];
const [SECOND_HIGH, SECOND_LOW] = [0x94d049bb, 0x133111eb];

/** The high half of a 64-bit product. The double `low * byLow` is off by far less than the 2^31 that rounding allows. */
function productHigh(high: number, low: number, byHigh: number, byLow: number): number {
  const carry = ((low >>> 0) * byLow - (Math.imul(low, byLow) >>> 0)) * 2 ** -32 + 0.5;
  return ((carry | 0) + Math.imul(low, byHigh) + Math.imul(high, byLow)) | 0;
}

/**
 * Sets `out` to SplitMix64's output for the counter `start + index * increment`. A 64-bit number is a pair of
 * [high, low] words here, since BigInt would take a hundred times as long.
 */
function splitMix(start: Int32Array, index: number, out: Int32Array): void {
  const sum = (start[1]! >>> 0) + (Math.imul(index, STEP_LOW) >>> 0);
  let high = (start[0]! + productHigh(0, index, STEP_HIGH, STEP_LOW) + ((sum * 2 ** -32) | 0)) | 0;
  let low = sum | 0;
  low ^= (low >>> 30) | (high << 2);
  high = productHigh(high ^ (high >>> 30), low, FIRST_HIGH, FIRST_LOW);
  low = Math.imul(low, FIRST_LOW);
  low ^= (low >>> 27) | (high << 5);
  high = productHigh(high ^ (high >>> 27), low, SECOND_HIGH, SECOND_LOW);
  low = Math.imul(low, SECOND_LOW);
  out[0] = high ^ (high >>> 31);
  out[1] = low ^ ((low >>> 31) | (high << 1));
}

const mixed = new Int32Array(2);

/** The state that the noise for the successor of the token at `position` comes from. */
export function noiseStream(seed: number, position: number): Int32Array {
  const stream = Int32Array.of(Math.floor(seed / 2 ** 32), seed);
  splitMix(stream, 1, stream);
  splitMix(stream, position, stream);
  return stream;
}

/** A token's 32 random bits. */
export function noiseBits(stream: Int32Array, token: number): number {
  splitMix(stream, token, mixed);
  return mixed[0]!;
}

export function gumbel(bits: number): number {
  const uniform = Math.min(((bits >>> 0) + 0.5) * 2 ** -32, 1 - 2 ** -24);
  return -Math.log(-Math.log1p(-uniform));
}

/** An upper bound on `gumbel(bits)` that needs no logarithm. */
export const gumbelBound = (bits: number): number => (Math.clz32(bits) + 1) * Math.LN2;
