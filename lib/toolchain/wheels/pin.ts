// How a wheel is pinned when only some of its members are wanted.
//
// A wheel is a zip file. The lockfile lists the byte ranges that hold the wanted members and the zip's directory, and
// the SHA-256 of those ranges joined together. So the download's size is known without a request, and no byte reaches
// the zip reader before it has been checked. `npm run pin` takes the ranges from a whole wheel that matched the
// index's own hash.

/** From `start` up to, but not including, `end`. */
export type ByteRange = readonly [start: number, end: number];

export interface PinnedWheel {
  /** The file's name, which is the same on every mirror. */
  readonly file: string;
  /** In ascending order. The last one ends where the wheel does. */
  readonly ranges: readonly ByteRange[];
  /** Of the ranges' bytes. With a single range from 0, it is the hash that the index shows. */
  readonly sha256: string;
}

export function transferSize(wheels: readonly PinnedWheel[]): number {
  return wheels.flatMap(({ ranges }) => ranges).reduce((sum, [start, end]) => sum + end - start, 0);
}

/** Whether a set with this `members` pattern takes a member. A wheel's licences are always taken. */
export function memberFilter(members = ""): (path: string) => boolean {
  const pattern = new RegExp(members);
  return (path) => !path.endsWith("/") && (pattern.test(path) || /\.dist-info\/.*licen[cs]e/i.test(path));
}
