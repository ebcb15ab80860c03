// A large file from a Hub on loopback into an empty cache, beside huggingface_hub. Needs no GPU.
// Loopback is faster than any network, which makes it the hardest case for the event loop.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { mkdtemp, rm } from "node:fs/promises";
import { cpus, tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { LoopbackHub } from "../../test/support/hub/server.js";
import { median, report, run, runPeer } from "./harness.js";

const MIB = 2 ** 20;
const [SMALL, LARGE] = [256, 1024];
const ROUNDS = 3;

interface Figures {
  bytes: number;
  seconds: number;
  peakMib: number;
  /** The longest stall of the event loop from the call to its end, and from the first byte on. */
  stallMs: number;
  transferStallMs: number;
}

async function ours(repo: string): Promise<Figures> {
  const { stdout } = await run(process.execPath, [
    fileURLToPath(new URL("support/download-once.js", import.meta.url)),
    repo,
  ]);
  return JSON.parse(stdout) as Figures;
}

/** The median of each figure over several downloads, each by a new process into a new cache. */
async function measure(mib: number, download: (repo: string) => Promise<Figures>) {
  const runs: Figures[] = [];
  for (let round = 0; round < ROUNDS; round++) {
    const cache = await mkdtemp(join(tmpdir(), "node-kernels-bench-"));
    process.env.KERNELS_CACHE = process.env.HF_HUB_CACHE = cache;
    runs.push(await download(`bench/${mib}`).finally(() => rm(cache, { recursive: true })));
    assert.equal(runs.at(-1)!.bytes, mib * MIB);
  }
  return (figure: keyof Figures) => median(runs.map((each) => each[figure]));
}

const hub = await LoopbackHub.start();
try {
  Object.assign(process.env, {
    HF_ENDPOINT: hub.url,
    HF_HUB_DISABLE_IMPLICIT_TOKEN: "1",
    HF_HUB_OFFLINE: "0",
    no_proxy: "*",
  });
  const bytes = Buffer.alloc(LARGE * MIB, randomBytes(MIB + 1));
  for (const mib of [SMALL, LARGE]) {
    hub.publish(
      `bench/${mib}`,
      { "model.bin": bytes.subarray(0, mib * MIB) },
      { type: "model", branch: "main" },
    );
  }
  const small = await measure(SMALL, ours);
  const large = await measure(LARGE, ours);
  const peer = await measure(LARGE, (repo) => runPeer<Figures>("download.py", repo));
  console.log(`${cpus()[0]?.model}, Node ${process.version}`);
  report("huggingface_hub", [
    {
      work: "Download 1 GiB (only ours checks the hash)",
      unit: "MiB/s",
      isRate: true,
      ours: LARGE / large("seconds"),
      peer: LARGE / peer("seconds"),
    },
    { work: "Peak memory, 256 MiB file", unit: "MiB", ours: small("peakMib") },
    {
      work: "Peak memory, 1 GiB file",
      unit: "MiB",
      ours: large("peakMib"),
      peer: peer("peakMib"),
      bound: 1.25 * small("peakMib"),
    },
    {
      work: "Longest event-loop stall while bytes arrive",
      unit: "ms",
      ours: large("transferStallMs"),
      bound: 5,
    },
    { work: "Longest stall with the loading of modules", unit: "ms", ours: large("stallMs"), bound: 5 },
  ]);
} finally {
  await hub.close();
}
