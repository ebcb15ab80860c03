/** Rank 0's side of the store: the requests that ranks make while they join, whether ours or PyTorch's. */
import { once } from "node:events";
import { createServer, type Socket } from "node:net";
import { KernelError, messageOf } from "../base/errors.js";
import type { Address } from "./options.js";
import { field, int64, MAGIC, NOT_READY, Reader, READY, REQUESTS } from "./store-wire.js";

/** A rank needs a few keys of some hundred bytes, so this leaves room for thousands of ranks. */
const MAX_STORED_BYTES = 16 << 20;
/** About what the map takes for an entry, beside its key and value. */
const ENTRY_BYTES = 128;

const bytesOf = (key: string, value: string) => ENTRY_BYTES + key.length + value.length;

export class StoreServer implements Disposable {
  static async listen({ host, port }: Address): Promise<StoreServer> {
    const store = new StoreServer();
    await once(store.#server.listen(port, host), "listening").catch((cause: unknown) => {
      const advice = "Give every rank an address of rank 0's machine, with a free port.";
      throw new KernelError(
        "GROUP_FAILED",
        `Cannot listen on ${host}:${port} (${messageOf(cause)}). ${advice}`,
        { cause },
      );
    });
    return store;
  }

  /** Values are Latin-1 strings, since a view of what was received would keep all of that alive. */
  readonly #values = new Map<string, string>();
  #storedBytes = 0;
  /** Each client, with the keys that it waits for. */
  readonly #clients = new Map<Socket, string[] | undefined>();
  // An open group does not keep its process alive.
  readonly #server = createServer({ noDelay: true }, (socket) => void this.#serve(socket.unref())).unref();

  async #serve(socket: Socket): Promise<void> {
    this.#clients.set(socket, undefined);
    const reader = new Reader(socket);
    try {
      const greeting = await reader.bytes(1 + MAGIC.length);
      if (!greeting.equals(Buffer.of(REQUESTS.validate, ...MAGIC))) return;
      for (;;) {
        const answer = await this.#answer(socket, reader);
        if (answer) socket.write(answer);
        this.#wakeWaiters();
        // A client's next request waits until it has read its answers.
        if (socket.writableNeedDrain) await new Promise((sent) => socket.write("", sent));
      }
    } catch {
      // A client that leaves, or sends a request that is unknown or too large, loses only its own connection.
    } finally {
      this.#clients.delete(socket);
      socket.destroy();
    }
  }

  async #answer(socket: Socket, reader: Reader): Promise<Buffer | void> {
    const [kind] = await reader.bytes(1);
    switch (kind) {
      case REQUESTS.ping:
        return reader.bytes(4);
      case REQUESTS.set:
        return this.#set(await reader.key(), (await reader.field()).toString("latin1"));
      case REQUESTS.get:
        return field(Buffer.from(this.#values.get(await reader.key()) ?? "", "latin1"));
      case REQUESTS.add: {
        const [key, step] = [await reader.key(), await reader.int64()];
        const sum = BigInt(this.#values.get(key) ?? 0) + step;
        this.#set(key, String(sum));
        return int64(sum);
      }
      case REQUESTS.delete:
        return int64(Number(this.#delete(await reader.key())));
      case REQUESTS.check:
        return Buffer.of(this.#hasAll(await reader.keys()) ? READY : NOT_READY);
      case REQUESTS.wait:
        return void this.#clients.set(socket, await reader.keys());
      case REQUESTS.cancelWait:
        this.#clients.set(socket, undefined);
        return Buffer.of(NOT_READY);
      default:
        throw new Error(`Unknown request ${kind}`);
    }
  }

  #set(key: string, value: string): void {
    this.#delete(key);
    const total = this.#storedBytes + bytesOf(key, value);
    if (total > MAX_STORED_BYTES) throw new Error("The store is full");
    this.#values.set(key, value);
    this.#storedBytes = total;
  }

  #delete(key: string): boolean {
    const value = this.#values.get(key);
    if (value !== undefined) this.#storedBytes -= bytesOf(key, value);
    return this.#values.delete(key);
  }

  #hasAll(keys: string[]): boolean {
    return keys.every((key) => this.#values.has(key));
  }

  #wakeWaiters(): void {
    for (const [socket, keys] of this.#clients) {
      if (!keys || !this.#hasAll(keys)) continue;
      this.#clients.set(socket, undefined);
      socket.write(Buffer.of(READY));
    }
  }

  [Symbol.dispose](): void {
    this.#server.close();
    for (const socket of this.#clients.keys()) socket.destroy();
  }
}
