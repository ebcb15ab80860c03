/** What the benchmarks share: timing, running a peer, and the table of targets. */
import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { devices } from "node-kernels";
import { table } from "../../lib/cli/common/output.js";

export const run = promisify(execFile);

/** The Python that has the peers. */
export const PYTHON = process.env.PYTHON ?? "python3";

export function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1]!;
}

/** The median wall-clock milliseconds of `body`, after one run to warm up. */
export async function medianMs(rounds: number, body: () => unknown): Promise<number> {
  const times: number[] = [];
  for (let round = 0; round <= rounds; round++) {
    const start = performance.now();
    await body();
    times.push(performance.now() - start);
  }
  return median(times.slice(1));
}

/** Runs a script of `scripts/bench/peers`, which prints its figures as JSON on its last line. */
export async function runPeer<Figures>(script: string, ...args: string[]): Promise<Figures> {
  const { stdout } = await run(PYTHON, [fileURLToPath(new URL(`peers/${script}`, import.meta.url)), ...args]);
  return JSON.parse(stdout.trimEnd().split("\n").at(-1)!) as Figures;
}

/** Prints the GPU's name; without one, ends the process. */
export function requireGpu(): void {
  const [gpu] = devices();
  if (!gpu) {
    console.error("This benchmark needs an NVIDIA GPU.");
    process.exit(1);
  }
  console.log(`${gpu.name}, Node ${process.version}`);
}

export interface Row {
  work: string;
  unit: string;
  ours: number;
  peer?: number;
  /** Set where a larger figure is better. */
  isRate?: boolean;
  /** How many times better than the peer ours must be. */
  speedup?: number;
  /** The figure that ours must reach. */
  bound?: number;
}

/** Sums up rows of microseconds. */
export function geometricMean(work: string, rows: Row[], speedup?: number): Row {
  const mean = (times: number[]) =>
    Math.exp(times.reduce((sum, time) => sum + Math.log(time), 0) / times.length);
  return {
    work,
    unit: "µs",
    ours: mean(rows.map(({ ours }) => ours)),
    peer: mean(rows.map(({ peer }) => peer ?? NaN)),
    speedup,
  };
}

/** Prints each figure beside its peer and target. A missed target fails the process. */
export function report(peerName: string, rows: readonly Row[]): void {
  const cells = rows.map(({ work, unit, ours, peer, isRate, speedup, bound }) => {
    const figure = (value?: number) => (value === undefined ? "" : `${Number(value.toPrecision(4))} ${unit}`);
    const over = (other = NaN) => (isRate ? ours / other : other / ours);
    const met = (speedup === undefined || over(peer) >= speedup) && (bound === undefined || over(bound) >= 1);
    if (!met) process.exitCode = 1;
    const target = speedup === undefined ? figure(bound) : `${speedup}×`;
    const ratio = peer === undefined ? "" : `${over(peer).toFixed(2)}×`;
    return [work, figure(ours), figure(peer), ratio, target, target && (met ? "met" : "MISSED")];
  });
  console.log(table([["Work", "node-kernels", peerName, "Speed-up", "Target", ""], ...cells]).join("\n"));
}
