// Works out which bytes of a wheel a package set needs. lib/toolchain/wheels/pin.ts explains the scheme.
import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { openPromise } from "yauzl";
import { type ByteRange, memberFilter, type PinnedWheel } from "../../lib/toolchain/wheels/pin.js";

/** Ranges that lie closer than this are joined, since another request would take longer than the gap. */
const GAP_BYTES = 256 * 1024;
/** A zip reader looks this far back for the record that ends the directory: the record, a comment and a zip64 locator. */
const END_RECORD_BYTES = 22 + 0xffff + 20;

/** The ranges of the wanted members and of the directory, in ascending order. */
async function neededRanges(path: string, members: string): Promise<ByteRange[]> {
  const isWanted = memberFilter(members);
  const zip = await openPromise(path, { autoClose: false });
  const entries = [];
  for await (const entry of zip.eachEntry()) entries.push(entry);
  entries.sort((a, b) => a.relativeOffsetOfLocalHeader - b.relativeOffsetOfLocalHeader);
  const last = entries.at(-1)!;
  const { fileDataStart } = await zip.readLocalFileHeaderPromise(last, { minimal: true });
  zip.close();

  const starts = [
    ...entries.map((entry) => entry.relativeOffsetOfLocalHeader),
    fileDataStart + last.compressedSize,
  ];
  const wanted = entries.flatMap(({ fileName }, index): ByteRange[] =>
    isWanted(fileName) ? [[starts[index]!, starts[index + 1]!]] : [],
  );
  const directory = Math.max(0, Math.min(starts.at(-1)!, zip.fileSize - END_RECORD_BYTES));
  return [...wanted.filter(([start]) => start < directory), [directory, zip.fileSize]];
}

/** Pins the members of the whole wheel at `path` that match the pattern `members`. */
export async function pinMembers(path: string, file: string, members: string): Promise<PinnedWheel> {
  const ranges: [number, number][] = [];
  for (const [start, end] of await neededRanges(path, members)) {
    const previous = ranges.at(-1);
    if (previous && start - previous[1] < GAP_BYTES) previous[1] = end;
    else ranges.push([start, end]);
  }
  const hash = createHash("sha256");
  for (const [start, end] of ranges)
    for await (const chunk of createReadStream(path, { start, end: end - 1 })) hash.update(chunk as Buffer);
  return { file, ranges, sha256: hash.digest("hex") };
}
