import { expect, onTestFinished, test } from "vitest";
import { KernelError } from "../../lib/base/errors.js";
import { Thread } from "../../lib/base/thread.js";

function startThread(options = {}) {
  const thread = new Thread("../test/hub/thread-jobs.js", options);
  onTestFinished(() => thread.close());
  return thread;
}

test("concurrent jobs reach their own callbacks", async () => {
  const thread = startThread();
  const times = (factor: number) => thread.run("relay", [7], { callbacks: { map: async (x) => x * factor } });
  expect(await Promise.all([1, 2, 3].map(times))).toEqual([7, 14, 21]);
});

test("a job's error keeps its class and code, and a callback's is the very same object", async () => {
  const thread = startThread();
  const error = await thread.run("refuse", []).catch((error) => error);
  expect([error instanceof KernelError, error.code]).toEqual([true, "NOT_FOUND"]);
  const uncloneable = { retry() {} };
  const fail = () => {
    throw uncloneable;
  };
  await expect(thread.run("relay", [1], { callbacks: { map: fail } })).rejects.toBe(uncloneable);
  await expect(thread.run("waitForAbort", [], { callbacks: { started: fail } })).rejects.toBe(uncloneable);
});

test("an abort reaches the job, and an exit fails only the jobs under way", async () => {
  const thread = startThread();
  const controller = new AbortController();
  const options = { signal: controller.signal, callbacks: { started: () => controller.abort() } };
  expect(await thread.run("waitForAbort", [], options)).toBe("aborted");
  await expect(thread.run("exit", [])).rejects.toMatchObject({ code: "LOAD_FAILED" });
  expect(await thread.run("relay", [1], { callbacks: { map: String } })).toBe("1");
});
