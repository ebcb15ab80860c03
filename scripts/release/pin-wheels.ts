// `npm run pin`: brings toolchain-lock.json in line with toolchain.json. Sets that have not changed keep their pins.
import { writeFileSync } from "node:fs";
import { type Platform, platformsWith, toolchain } from "../../lib/base/declaration.js";
import {
  packageSets,
  packagesKey,
  readWheelsLockfile,
  WHEELS_LOCKFILE,
} from "../../lib/toolchain/packages.js";
import { downloadWheel } from "../../lib/toolchain/wheels/download.js";
import { fileNameOf, IndexClient } from "../../lib/toolchain/wheels/index-client.js";
import type { PinnedWheel } from "../../lib/toolchain/wheels/pin.js";
import { inScratchFolder, main } from "../shell.js";
import { pinMembers } from "./wheel-ranges.js";

/** Native libraries are the same in the wheels for every Python. Tests that import a wheel use this one. */
const PYTHON_MINOR = 12;

const client = new IndexClient();

/** Whether a wheel's tags suit that Python, this platform and, on Linux, the oldest supported glibc. */
function tagsFit(python: string, abi: string, platforms: string, { os, cpu }: Platform): boolean {
  const fitsPython = (tag: string) =>
    tag === "py3" || tag === `cp3${PYTHON_MINOR}` || (abi === "abi3" && Number(tag.slice(3)) <= PYTHON_MINOR);
  const fitsPlatform = (tag: string) => {
    if (os === "windows") return tag === "any" || tag === "win_amd64";
    const manylinux = new RegExp(`^manylinux(?:1|2010|2014|_2_(\\d+))_${cpu}$`).exec(tag);
    return tag === "any" || (manylinux && Number(manylinux[1] ?? 0) <= toolchain.glibc[1]);
  };
  return python.split(".").some(fitsPython) && platforms.split(".").some(fitsPlatform);
}

/** The whole wheel for `name==version`, with the hash that the index gives. */
async function findWheel(requirement: string, platform: string): Promise<PinnedWheel> {
  const [project = "", version] = requirement.split("==");
  const listing = client.listingsOf(project).find(({ protocol }) => protocol !== "file:")!;
  const candidates = (await client.list(listing)).flatMap((url) => {
    const [, its, build = "0", python, abi, platforms] =
      /^[^-]+-([^-]+)(?:-(\d+)[^-]*)?-([^-]+)-([^-]+)-([^-]+)\.whl$/.exec(fileNameOf(url)) ?? [];
    const fits = its === version && tagsFit(python!, abi!, platforms!, toolchain.platforms[platform]!);
    return fits ? [{ url, build: Number(build) }] : [];
  });
  const url = candidates.sort((a, b) => b.build - a.build)[0]?.url;
  const sha256 = url && /^#sha256=([0-9a-f]{64})$/.exec(url.hash)?.[1];
  if (!sha256) {
    throw new Error(
      `The index has no wheel of ${requirement} for ${platform} with a SHA-256. If there is none, give the set "platforms".`,
    );
  }
  const size = await client.retrying(() =>
    client.read(url, [0, 1], ({ headers }) => Promise.resolve(headers.get("content-range")?.split("/")[1])),
  );
  if (!Number(size)) throw new Error("Pinning needs an index that serves ranges, as PyPI does.");
  return { file: fileNameOf(url), ranges: [[0, Number(size)]], sha256 };
}

/** One line for each wheel. */
function formatLockfile(lock: Record<string, PinnedWheel[]>): string {
  const sets = Object.entries(lock).map(
    ([key, wheels]) =>
      `  "${key}": [\n${wheels.map((wheel) => `    ${JSON.stringify(wheel)}`).join(",\n")}\n  ]`,
  );
  return `{\n${sets.join(",\n")}\n}\n`;
}

await main(async () => {
  const old = readWheelsLockfile();
  const lock: typeof old = {};
  /** The sets that take only some members of a wheel, by its name. They share one download of it. */
  const partial = new Map<string, { wheels: PinnedWheel[]; index: number; members: string }[]>();
  for (const [name, { pip, members, platforms }] of Object.entries(packageSets)) {
    if (!pip) continue;
    for (const platform of platformsWith(name, { platforms })) {
      const key = packagesKey(name, platform);
      const wheels = (lock[key] =
        old[key] ?? (await Promise.all(pip.map((each) => findWheel(each, platform)))));
      if (old[key] || !members) continue;
      for (const [index, { file }] of wheels.entries())
        partial.set(file, [...(partial.get(file) ?? []), { wheels, index, members }]);
    }
  }
  for (const [file, users] of partial) {
    console.error(`Reading ${file}`);
    await inScratchFolder(async (folder) => {
      const path = await downloadWheel(client, users[0]!.wheels[users[0]!.index]!, folder);
      for (const { wheels, index, members } of users) wheels[index] = await pinMembers(path, file, members);
    });
  }
  writeFileSync(WHEELS_LOCKFILE, formatLockfile(lock));
});
