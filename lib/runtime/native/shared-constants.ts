/**
 * The numbers that TypeScript and the core addon must agree on. The build turns this file, and the error codes,
 * into the header `shared_constants.h`.
 */

/** Internally a device is a GPU's ordinal, or this. */
export const CPU = -1;

export const MAX_DIMENSIONS = 8;

/** Every allocation starts at a multiple of this many bytes. */
export const ALIGNMENT = 64;

/** A dtype's key is its DLPack type code, plus its number of bits shifted left by this much. */
export const DTYPE_BITS_SHIFT = 8;

/** By their names in dlpack.h, which the generated header checks them against. */
export const DLPACK_CODES = {
  kDLInt: 0,
  kDLUInt: 1,
  kDLFloat: 2,
  kDLBfloat: 4,
  kDLBool: 6,
  kDLFloat8_e4m3fn: 10,
  kDLFloat8_e5m2: 12,
} as const;

/** The first word of each argument in a call's frame (see `frame.ts`). */
export const FRAME_TAGS = {
  none: 0,
  int: 1,
  float: 2,
  bool: 3,
  string: 4,
  list: 5,
  tensor: 6,
  dtype: 7,
  device: 8,
  bigInt: 9,
} as const;

/** In the frame of a module function's launch, the position of each setting and of the kernel's own arguments. */
export const LAUNCH_FRAME = {
  grid: 0,
  block: 3,
  cluster: 6,
  sharedMemory: 9,
  cooperative: 10,
  arguments: 11,
} as const;
