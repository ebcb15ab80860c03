/** A rank's connection to the store. Requests that have an answer are sent in turn. */
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import type { Address } from "./options.js";
import { field, int64, MAGIC, Reader, REQUESTS } from "./store-wire.js";

/** Every client adds one to this counter, as PyTorch's do. */
const ARRIVALS_KEY = "init/";
/** PyTorch puts this before every other key. */
const KEY_PREFIX = "/";
/** A peer whose machine has vanished sends no error, so the connection is probed after this much silence. */
const KEEP_ALIVE = { keepAlive: true, keepAliveInitialDelay: 10_000 };

export class StoreClient implements Disposable {
  static async connect(address: Address, signal: AbortSignal): Promise<StoreClient> {
    const { host, port } = address;
    const client = new StoreClient(connect({ host, port, noDelay: true, ...KEEP_ALIVE }));
    await client.#unless(signal, async () => {
      await once(client.socket, "connect");
      client.#send(REQUESTS.validate, MAGIC);
      await client.#addArrivals(1);
    });
    return client;
  }

  readonly #reader: Reader;
  #last: Promise<unknown> = Promise.resolve();

  private constructor(readonly socket: Socket) {
    // An error also ends the reader, which reports it.
    this.#reader = new Reader(socket.on("error", () => undefined));
  }

  /** How many clients have connected, PyTorch's ranks included. */
  arrivals(signal?: AbortSignal): Promise<number> {
    return this.#inTurn(signal, () => this.#addArrivals(0));
  }

  set(key: string, value: Buffer): void {
    this.#send(REQUESTS.set, field(KEY_PREFIX + key), field(value));
  }

  /** Waits until the key has a value. An abort closes the connection. */
  get(key: string, signal?: AbortSignal): Promise<Buffer> {
    return this.#inTurn(signal, async () => {
      this.#send(REQUESTS.wait, int64(1), field(KEY_PREFIX + key));
      await this.#reader.bytes(1);
      this.#send(REQUESTS.get, field(KEY_PREFIX + key));
      return this.#reader.field();
    });
  }

  delete(key: string, signal?: AbortSignal): Promise<void> {
    return this.#inTurn(signal, async () => {
      this.#send(REQUESTS.delete, field(KEY_PREFIX + key));
      await this.#reader.int64();
    });
  }

  /** Resolves once every request so far has been answered, or has failed. */
  async drained(): Promise<void> {
    await this.#last;
  }

  async #addArrivals(count: number): Promise<number> {
    this.#send(REQUESTS.add, field(ARRIVALS_KEY), int64(count));
    return Number(await this.#reader.int64());
  }

  #inTurn<Result>(signal: AbortSignal | undefined, request: () => Promise<Result>): Promise<Result> {
    const result = this.#last.then(() => this.#unless(signal, request));
    this.#last = result.catch(() => undefined);
    return result;
  }

  #send(kind: number, ...fields: Buffer[]): void {
    this.socket.write(Buffer.concat([Buffer.of(kind), ...fields]));
  }

  /** The connection keeps the process alive only while it waits for an answer. */
  async #unless<Result>(signal: AbortSignal | undefined, request: () => Promise<Result>): Promise<Result> {
    const abort = () => void this.socket.destroy(new Error("it did not answer"));
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    this.socket.ref();
    try {
      return await request();
    } finally {
      signal?.removeEventListener("abort", abort);
      this.socket.unref();
    }
  }

  [Symbol.dispose](): void {
    this.socket.destroy();
  }
}
