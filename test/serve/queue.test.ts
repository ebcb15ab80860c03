import { connect } from "node:net";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { KernelError } from "node-kernels";
import { describe, expect, test } from "vitest";
import { all, crowd, health, holds } from "./clients.js";
import { NAME, serveScripted } from "./scripted-model.js";

test.each([
  { sequences: 1, maxQueue: 2 },
  { sequences: 3, maxQueue: 0 },
])("a full queue gives a 429 at once, and takes requests again when it has room: %j", async (limits) => {
  const { chat, holdAfter, url } = await serveScripted(limits);
  const release = holdAfter(0);
  const held = ["a", "b", "c"].map((text) => chat(text).then(({ choices }) => choices[0].message.content));
  await holds(url, 3);
  const refusal = await chat("d").catch((error) => error);
  expect([refusal.status, refusal.code, refusal.headers.get("retry-after")]).toEqual([
    429,
    "queue_full",
    "1",
  ]);
  release();
  expect(await Promise.all(held)).toEqual(["a", "b", "c"]);
  expect((await chat("d")).choices[0].message.content).toBe("d");
});

describe("a client that leaves", () => {
  test.each([true, false])("stops all its answers, with stream: %s", async (stream) => {
    const { chat, holdAfter, executor, url, errors } = await serveScripted();
    const release = holdAfter(2);
    const leave = new AbortController();
    chat("a long answer", { stream, n: 3 }, { signal: leave.signal }).catch(() => undefined);
    await expect.poll(() => executor.steps, { timeout: 20_000 }).toBe(2);
    leave.abort();
    await holds(url, 0);
    release();
    expect((await chat("b")).choices[0].message.content).toBe("b");
    // The held step ends, and the second answer takes two.
    expect([executor.steps, errors]).toEqual([5, []]);
  });

  test("while it waits frees its place, and never runs", async () => {
    const { chat, holdAfter, executor, url } = await serveScripted();
    const release = holdAfter(1);
    const first = await chat("first", { stream: true });
    const leave = new AbortController();
    chat("second", {}, { signal: leave.signal }).catch(() => undefined);
    await holds(url, 2);
    leave.abort();
    await holds(url, 1);
    release();
    await all(first);
    await chat("third");
    expect(executor.steps).toBe(2 * ("first".length + 1));
  });

  test("frees the places of its pipelined and half-sent requests", async () => {
    const { holdAfter, calls, url, errors } = await serveScripted();
    holdAfter(0);
    const body = JSON.stringify({ model: NAME, prompt: "a" });
    const request = `POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: ${body.length}\r\n\r\n${body}`;
    const socket = connect(Number(new URL(url).port), "127.0.0.1");
    socket.write(request.repeat(3).slice(0, -1));
    await holds(url, 3);
    socket.destroy();
    await holds(url, 0);
    expect([calls.map(({ options }) => options.signal.aborted), errors]).toEqual([[true, true], []]);
  });
});

describe("a failure of the model", () => {
  test("is a 500 before the first text, an error event after it, and no harm to the next request", async () => {
    const { chat, failAfter, errors, url } = await serveScripted();
    const error = new KernelError("KERNEL_FAILED", "The logits are not finite.");
    failAfter(0, error);
    await expect(chat("abc", { stream: true })).rejects.toMatchObject({ status: 500, code: "kernel_failed" });
    failAfter(2, error);
    await expect(all(await chat("abc", { stream: true }))).rejects.toThrow("not finite");
    expect((await chat("a")).choices[0].message.content).toBe("a");
    expect([errors, (await health(url)).status]).toEqual([[error, error], "ok"]);
  });

  test("that is unforeseen goes to the log and not to the client", async () => {
    const { chat, failAfter, errors } = await serveScripted();
    failAfter(0, new TypeError("inner detail"));
    await expect(chat("a")).rejects.toMatchObject({
      status: 500,
      message: expect.not.stringContaining("inner"),
    });
    expect(errors).toMatchObject([{ message: "inner detail" }]);
  });

  test("that loses the GPU shows in /health", async () => {
    const { chat, failAfter, url } = await serveScripted();
    failAfter(0, new KernelError("CONTEXT_LOST", "A kernel faulted."));
    await expect(chat("a")).rejects.toMatchObject({ status: 500 });
    expect((await fetch(new URL("/health", url))).status).toBe(503);
  });
});

test("closing the server cancels its answers, and their clients see a failure", async () => {
  const { chat, holdAfter, calls, close } = await serveScripted();
  holdAfter(1);
  const reading = all(await chat("abc", { stream: true })).catch((error) => error);
  await close();
  expect(calls[0].options.signal.aborted).toBe(true);
  expect(await reading).toBeInstanceOf(Error);
});

test("64 clients, some leaving, each get their own answer, and leave nothing in memory", async () => {
  const { client, calls, errors } = await serveScripted({ sequences: 16 });
  await crowd(client, 400, (index) => {
    const text = `Request ${index}`;
    return {
      body: { model: NAME, messages: [{ role: "user", content: text }], user: `user ${index % 3}` },
      text,
    };
  });
  expect(errors).toEqual([]);

  const signals = calls.splice(0).map(({ options }) => new WeakRef(options.signal));
  await holds(client.baseURL, 0);
  setFlagsFromString("--expose-gc");
  runInNewContext("gc")();
  expect(signals.length).toBeGreaterThanOrEqual(350);
  // An open connection may remember its last request.
  expect(signals.filter((signal) => signal.deref()).length).toBeLessThanOrEqual(64);
});
