/** Rank 0's side of the store: the requests that ranks make while they join, whether ours or PyTorch's. */
import { once } from "node:events";
import { createServer, type Socket } from "node:net";
import { KernelError, messageOf } from "../base/errors.js";
import type { Address } from "./options.js";
import { field, int64, MAGIC, NOT_READY, Reader, READY, REQUESTS } from "./store-wire.js";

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

  readonly #values = new Map<string, Buffer>();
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
      }
    } catch {
      // A client that leaves, or sends a request that is unknown here, loses only its own connection.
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
        return void this.#values.set(await reader.key(), await reader.field());
      case REQUESTS.get:
        return field(this.#values.get(await reader.key()) ?? "");
      case REQUESTS.add: {
        const [key, step] = [await reader.key(), await reader.int64()];
        const sum = BigInt(this.#values.get(key)?.toString() ?? 0) + step;
        this.#values.set(key, Buffer.from(String(sum)));
        return int64(sum);
      }
      case REQUESTS.delete:
        return int64(Number(this.#values.delete(await reader.key())));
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
