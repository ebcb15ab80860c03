// Downloads the pinned ranges of wheels. Each wheel becomes one file that holds its ranges joined together.
import { createHash } from "node:crypto";
import { join } from "node:path";
import { type Download, downloadBeside } from "../../base/download.js";
import { KernelError } from "../../base/errors.js";
import { displayUrl } from "../../base/http-errors.js";
import { fileNameOf, IndexClient } from "./index-client.js";
import { type ByteRange, type PinnedWheel, transferSize } from "./pin.js";

/** What is left of the ranges once `offset` of their bytes have arrived. */
function rangesAfter(ranges: readonly ByteRange[], offset: number): ByteRange[] {
  const [first, ...rest] = ranges;
  if (!first) return [];
  const [start, end] = first;
  return offset < end - start ? [[start + offset, end], ...rest] : rangesAfter(rest, offset - (end - start));
}

/** The bytes of a whole file that lie in the ranges. */
async function* select(body: AsyncIterable<Uint8Array>, ranges: readonly ByteRange[]) {
  let position = 0;
  for await (const chunk of body) {
    for (const [start, end] of ranges) {
      if (start < position + chunk.length && end > position)
        yield chunk.subarray(Math.max(start - position, 0), end - position);
    }
    position += chunk.length;
    if (position >= ranges.at(-1)![1]) return;
  }
}

function requestRanges(client: IndexClient, url: URL, wheel: PinnedWheel): Download["request"] {
  return async (offset, append) => {
    const ranges = rangesAfter(wheel.ranges, offset);
    for (const [index, range] of ranges.entries()) {
      const sentEverything = await client.read(url, range, async (reply) => {
        const isWhole = reply.status !== 206;
        await append(
          isWhole ? { ...reply, status: 206, body: select(reply.body, ranges.slice(index)) } : reply,
        );
        return isWhole;
      });
      if (sentEverything) return;
    }
  };
}

/** Downloads a wheel into `folder` from the first place that has it intact, and gives the checked file's path. */
export async function downloadWheel(
  client: IndexClient,
  wheel: PinnedWheel,
  folder: string,
  onBytes?: Download["onBytes"],
): Promise<string> {
  const failures: string[] = [];
  for (const listing of client.listingsOf(wheel.file.split("-")[0]!)) {
    try {
      const url = (await client.list(listing)).find((link) => fileNameOf(link) === wheel.file);
      if (!url) throw new KernelError("NOT_FOUND", `${displayUrl(listing)} does not list ${wheel.file}.`);
      const download: Download = {
        url,
        size: transferSize([wheel]),
        digest: wheel.sha256,
        startHash: () => createHash("sha256"),
        request: requestRanges(client, url, wheel),
        retrying: (attempt, progress) => client.retrying(attempt, progress),
        onBytes,
      };
      return await downloadBeside(join(folder, wheel.sha256), download, true);
    } catch (error) {
      if (!(error instanceof KernelError)) throw error;
      failures.push(error.message);
    }
  }
  const nowhere = `pip's no-index is set and its find-links is not, which leaves no place to find ${wheel.file}.`;
  throw new KernelError("NO_TOOLCHAIN", failures.join("\n") || nowhere);
}

export async function downloadWheels(
  wheels: readonly PinnedWheel[],
  folder: string,
  { signal, onBytes }: { signal?: AbortSignal; onBytes?: (loaded: number, total: number) => void },
): Promise<string[]> {
  const client = new IndexClient(signal);
  const total = transferSize(wheels);
  const paths: string[] = [];
  for (const wheel of wheels) {
    const earlier = transferSize(wheels.slice(0, paths.length));
    onBytes?.(earlier, total);
    paths.push(await downloadWheel(client, wheel, folder, (loaded) => onBytes?.(earlier + loaded, total)));
  }
  onBytes?.(total, total);
  return paths;
}
