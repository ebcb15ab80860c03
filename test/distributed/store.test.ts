import { once } from "node:events";
import { connect } from "node:net";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { freePort } from "../../lib/cli/common/ranks.js";
import { StoreClient } from "../../lib/distributed/store-client.js";
import { StoreServer } from "../../lib/distributed/store-server.js";
import { field, int64, MAGIC, REQUESTS } from "../../lib/distributed/store-wire.js";
import { runTransformers } from "../support/python.js";

const script = (name: string) => join(import.meta.dirname, name);
const loopback = async () => ({ host: "127.0.0.1", port: await freePort() });
const serveAt = async (address) => {
  const server = await StoreServer.listen(address);
  onTestFinished(() => server[Symbol.dispose]());
};
const never = new AbortController().signal;

test("PyTorch's ranks find each other through our store", { timeout: 900_000 }, async () => {
  const address = await loopback();
  await serveAt(address);
  const launcher = {
    WORLD_SIZE: "2",
    MASTER_ADDR: address.host,
    MASTER_PORT: `${address.port}`,
    TORCHELASTIC_USE_AGENT_STORE: "True",
    GLOO_SOCKET_IFNAME: "lo",
  };
  const outputs = await Promise.all(
    ["0", "1"].map((RANK) => runTransformers(script("pytorch_rank.py"), ["gloo"], { ...launcher, RANK })),
  );
  for (const output of outputs)
    expect(JSON.parse(output.trim().split("\n").at(-1)!)).toEqual({ total: [3, 6, 9], gathered: [10, 11] });
  using client = await StoreClient.connect(address, never);
  expect(await client.arrivals()).toBe(3);
});

test("our client sets, awaits and deletes keys in PyTorch's store", async () => {
  const address = await loopback();
  const served = runTransformers(script("pytorch_store.py"), [`${address.port}`]);
  using client = await vi.waitFor(() => StoreClient.connect(address, never), {
    timeout: 100_000,
    interval: 200,
  });
  client.set("question", Buffer.of(0, 1, 255));
  expect([...(await client.get("answer"))]).toEqual([255, 1, 0]);
  await client.delete("question");
  client.set("done", Buffer.of(1));
  expect((await served).trim()).toBe("False");
});

test("a client that is not a rank loses only its own connection", async () => {
  const address = await loopback();
  await serveAt(address);
  using waiter = await StoreClient.connect(address, never);
  const value = waiter.get("key");
  const stranger = connect(address).resume();
  stranger.write("GET / HTTP/1.1\r\n\r\n");
  await once(stranger, "close");
  using setter = await StoreClient.connect(address, never);
  setter.set("key", Buffer.from("value"));
  expect(String(await value)).toBe("value");
});

describe("the store's memory is bounded", () => {
  const LARGE = Buffer.alloc(1 << 20);

  /** A client that sends these requests, and reads no answer. */
  async function sending(requests: Buffer[]) {
    const address = await loopback();
    await serveAt(address);
    const socket = connect(address).on("error", () => undefined);
    onTestFinished(() => void socket.destroy());
    for (const bytes of [Buffer.of(REQUESTS.validate), MAGIC, ...requests]) socket.write(bytes);
    return { address, socket };
  }
  const set = (key: string, value: Buffer) => [Buffer.of(REQUESTS.set), field(key), field(value)];

  test.each([
    ["a list of keys", () => [Buffer.of(REQUESTS.wait), int64(1000), field(LARGE), field(LARGE)]],
    ["values", () => Array.from({ length: 20 }, (_, index) => set(`${index}`, LARGE)).flat()],
  ])("for a client that sends too long %s", async (_, requests) => {
    const { socket } = await sending(requests());
    await new Promise((closed) => socket.resume().on("close", closed));
  });

  test("for a client that reads no answers", async () => {
    const gets = Array(100).fill([Buffer.of(REQUESTS.get), field("large")]);
    const marks = ["/before", "/after"].map((key) => set(key, Buffer.of(1)));
    const { address } = await sending([
      ...set("large", LARGE),
      Buffer.concat([...marks[0], ...gets.flat(), ...marks[1]]),
    ]);
    using client = await StoreClient.connect(address, never);
    await client.get("before");
    await expect(client.get("after", AbortSignal.timeout(200))).rejects.toThrow("did not answer");
  });
});

test("a wait ends when the store goes, or on a signal", async () => {
  const address = await loopback();
  const server = await StoreServer.listen(address);
  using first = await StoreClient.connect(address, never);
  using second = await StoreClient.connect(address, never);
  await expect(first.get("key", AbortSignal.timeout(20))).rejects.toThrow("did not answer");
  const waiting = second.get("key");
  server[Symbol.dispose]();
  await expect(waiting).rejects.toThrow();
});

test("a port that is taken is named", async () => {
  const address = await loopback();
  await serveAt(address);
  await expect(StoreServer.listen(address)).rejects.toMatchObject({
    code: "GROUP_FAILED",
    message: expect.stringContaining(`127.0.0.1:${address.port}`),
  });
});
