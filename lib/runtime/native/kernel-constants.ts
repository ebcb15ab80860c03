/**
 * The numbers that TypeScript and the built-in kernels must agree on. The build turns this file into the header
 * `kernel_constants.h`, where `MEGAKERNEL.maxLayers` is `nk::megakernel::kMaxLayers`.
 */

export const ATTENTION = {
  /** Sequence lengths stay below this, and a window this wide has no limit. */
  unlimited: 2 ** 29,
  /** A block mask's block size is a multiple of this. */
  maskGranule: 128,
  /** The bytes of scales that follow each row of an 8-bit KV cache. */
  int8ScaleBytes: 8,
} as const;

export const SAMPLE = {
  /** The 32-bit words of one row's settings. */
  requestWords: 18,
  /** What a row gives in place of a token if a logit is not finite, or if its mask allows no token. */
  notFinite: -1,
  noneAllowed: -2,
} as const;

const verifyTokens = 4;

export const MEGAKERNEL = {
  maxLayers: 250,
  maxVocabulary: 2 ** 20,
  maxHeadSize: 256,
  deltaHeadSize: 128,
  maxStopTokens: 32,
  /** The tokens of a step that verifies a draft: one that is known, and three draft tokens. */
  verifyTokens,
  maxDraft: 32 * verifyTokens - 1,
  /** The rows of the LM head in one group of its int8 copy. */
  compactRows: 16,

  /** What a step reports in place of a token when it was aborted, or when a logit was not finite. */
  aborted: -2,
  notFinite: -3,
  /**
   * What the host may ask of a running launch. Either ends it with the current step, but a pause still reports that
   * step's token, with `pausedFlag` added. A launch that verifies a draft does not pause.
   */
  abort: 1,
  pause: 2,
  pausedFlag: 2 ** 30,
} as const;

const numbered = <Name extends string>(...names: Name[]) =>
  Object.fromEntries(names.map((name, index) => [name, index])) as Readonly<Record<Name, number>>;

/** How the weights of a matrix are stored: as plain floats, or in one of the formats in cuda/formats. */
export const WEIGHT_FORMATS = numbered(
  ...(["float32", "float16", "bfloat16"] as const),
  ...(["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"] as const),
  ...(["FP8", "INT4", "INT8"] as const),
);

/** The types in which an elementwise program computes, by their names in PTX. */
export const LANE_TYPES = numbered("f32", "f64", "s32", "s64", "u64");

/** The instructions of an elementwise program. lib/ops/elementwise/program/program.ts says what they mean. */
export const OPCODES = numbered(
  ...([
    "constant",
    "number",
    "load",
    "store",
    "index",
    "skipUnless",
    "select",
    "convert",
    "bitcast",
  ] as const),
  ...(["add", "sub", "mul", "div", "rem", "neg", "abs", "eq", "ne", "lt", "le"] as const),
  ...(["and", "or", "xor", "shl", "shr", "power", "fma", "sqrt", "floor", "ceil", "trunc", "round"] as const),
  ...(["quickExp2", "quickReciprocal", "roundToFloat16", "roundToBfloat16"] as const),
);
