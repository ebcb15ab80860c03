/**
 * The Gumbel noise of `Noise` in cuda/megakernel/decode/logits.cuh, from the same random bits. It depends only on the
 * seed, the position and the token, so a seed means the same on every executor and in every batch.
 */

const STEP = 0x9e3779b97f4a7c15n;
const wrap = (bits: bigint) => BigInt.asUintN(64, bits);

function splitMix(bits: bigint): bigint {
  bits = wrap(bits);
  bits = wrap((bits ^ (bits >> 30n)) * 0xbf58476d1ce4e5b9n);
  bits = wrap((bits ^ (bits >> 27n)) * 0x94d049bb133111ebn);
  return bits ^ (bits >> 31n);
}

/** What the noise for the successor of the token at `position` comes from, as its high and low 32 bits. */
export function noiseStream(seed: number, position: number): Int32Array {
  const stream = splitMix(splitMix(BigInt(seed) + STEP) + BigInt(position) * STEP);
  return Int32Array.of(Number(stream >> 32n), Number(BigInt.asIntN(32, stream)));
}

const { imul } = Math;

/** The high 32 bits of `value` times a number with these 16-bit halves. */
function productHigh(value: number, upper: number, lower: number): number {
  const middle = (imul(value >>> 16, lower) + (imul(value & 0xffff, lower) >>> 16)) | 0;
  const carry = (imul(value & 0xffff, upper) + (middle & 0xffff)) >>> 16;
  return (imul(value >>> 16, upper) + (middle >>> 16) + carry) | 0;
}

/**
 * A token's random bits: the high 32 of `splitMix(stream + token * STEP)`. This may run for every token of the
 * vocabulary, so it works on 32-bit halves, which is 15 times as fast as BigInt.
 */
export function noiseBits(high: number, low: number, token: number): number {
  high = (high + imul(token, 0x9e3779b9) + ((((low >>> 0) + token * 0x7f4a7c15) * 2 ** -32) | 0)) | 0;
  low = (low + imul(token, 0x7f4a7c15)) | 0;
  low ^= (low >>> 30) | (high << 2);
  high =
    (imul(high ^ (high >>> 30), 0x1ce4e5b9) + imul(low, 0xbf58476d) + productHigh(low, 0x1ce4, 0xe5b9)) | 0;
  low = imul(low, 0x1ce4e5b9);
  low ^= (low >>> 27) | (high << 5);
  high =
    (imul(high ^ (high >>> 27), 0x133111eb) + imul(low, 0x94d049bb) + productHigh(low, 0x1331, 0x11eb)) | 0;
  return high ^ (high >>> 31);
}

export function gumbel(bits: number): number {
  const uniform = Math.min(((bits >>> 0) + 0.5) * 2 ** -32, 1 - 2 ** -24);
  return -Math.log(-Math.log1p(-uniform));
}

/** An upper bound on `gumbel(bits)` that needs no logarithm. */
export const gumbelBound = (bits: number): number => (Math.clz32(bits) + 1) * Math.LN2;
