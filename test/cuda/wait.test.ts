import { afterEach, expect, test, vi } from "vitest";
import { poll } from "../../lib/runtime/device/wait.js";

afterEach(() => vi.restoreAllMocks());

/** Awaits steps of these lengths on a simulated clock, where a sleeping thread wakes 1 ms late. */
async function awaitSteps(durations: number[]) {
  let now = 0;
  vi.spyOn(performance, "now").mockImplementation(() => now);
  const results = [];
  for (const duration of durations) {
    const end = now + duration;
    let pollingMs = 0;
    const done = () => {
      now += 0.01;
      pollingMs += 0.01;
      return now >= end;
    };
    await poll(done, async (limit) => void (now = Math.min(now + limit, end) + 1));
    results.push({ lateMs: now - end, pollingMs });
  }
  return results;
}

test("a loop of short steps is not woken late, even after a long one", async () => {
  const [, , ...settled] = await awaitSteps([10, 2.5, 2.5, 2.5, 2.5]);
  expect(Math.max(...settled.map(({ lateMs }) => lateMs))).toBeLessThan(0.05);
});

test("a loop of long steps sleeps through most of each", async () => {
  const [, ...settled] = await awaitSteps([12, 12, 12, 12]);
  expect(Math.max(...settled.map(({ pollingMs }) => pollingMs))).toBeLessThan(12 / 5);
});
