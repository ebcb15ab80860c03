/** A version as major and minor number: CUDA 12.6 is `[12, 6]`. */
export type Version = readonly [major: number, minor: number];

/** Negative when `a` is older than `b`, zero when they are equal. */
export function compareVersions(a: Version, b: Version): number {
  return a[0] - b[0] || a[1] - b[1];
}
