/** Attention for one query row, in float64 and as a plain implementation in the input's precision would do it. */

export type Precision = "float16" | "bfloat16" | "float32";

/** To the nearest value of that type. Ties and overflow do not matter here. */
export function roundTo(precision: Precision, value: number): number {
  if (value === 0 || !Number.isFinite(value)) return value;
  if (precision === "float32") return Math.fround(value);
  const [bits, lowest] = precision === "float16" ? [10, -14] : [7, -126];
  const unit = 2 ** (Math.max(Math.floor(Math.log2(Math.abs(value))), lowest) - bits);
  return Math.round(value / unit) * unit;
}

export interface Row {
  query: Float32Array;
  /** The keys that this row sees, and their values. */
  keys: Float32Array[];
  values: Float32Array[];
  scale: number;
  softCap: number;
  /** One for each key. */
  biases?: number[];
}

export function attendRow(
  { query, keys, values, scale, softCap, biases }: Row,
  round = (value: number) => value,
) {
  const scores = keys.map((key, index) => {
    let dot = 0;
    for (let i = 0; i < query.length; i++) dot += query[i]! * key[i]!;
    const score = round(dot * scale);
    return round((softCap ? round(softCap * Math.tanh(score / softCap)) : score) + (biases?.[index] ?? 0));
  });
  const top = scores.reduce((a, b) => Math.max(a, b), -Infinity);
  const sum = scores.reduce((total, score) => total + Math.exp(score - top), 0);
  const out = new Float64Array(query.length);
  values.forEach((value, key) => {
    const weight = round(Math.exp(scores[key]! - top) / sum);
    for (let i = 0; i < out.length; i++) out[i]! += weight * value[i]!;
  });
  return { out: out.map(round), logSumExp: top + Math.log(sum) };
}
