/**
 * The wire format of PyTorch's TCPStore, a small key-value server through which ranks find each other. Speaking it lets
 * a process start under torchrun, and share a group with PyTorch's ranks.
 *
 * A request is a byte for its kind and then its fields. Numbers are little-endian, and a string or a list starts with its
 * length in 8 bytes.
 */
import type { Socket } from "node:net";

export const REQUESTS = {
  validate: 0,
  set: 1,
  get: 3,
  add: 4,
  check: 5,
  wait: 6,
  delete: 8,
  cancelWait: 12,
  ping: 13,
};
/** A client's first request carries this number. */
export const MAGIC = Buffer.from("cef7853c", "hex");
/** The answers to `check` and `wait`. */
export const [READY, NOT_READY] = [0, 1];
/** The most bytes of a field, or of a list with all its keys. */
const MAX_FIELD_BYTES = 1 << 20;

export const int64 = (value: number | bigint) => Buffer.from(BigInt64Array.of(BigInt(value)).buffer);
export const field = (value: string | Buffer) =>
  Buffer.concat([int64(Buffer.byteLength(value)), Buffer.from(value)]);

/** Reads a socket's fields in turn. Each read rejects if the connection ends first. */
export class Reader {
  readonly #chunks: AsyncIterator<Buffer, undefined>;
  #buffered = Buffer.alloc(0);

  constructor(socket: Socket) {
    this.#chunks = socket[Symbol.asyncIterator]();
  }

  async bytes(count: number): Promise<Buffer> {
    while (this.#buffered.length < count) {
      const { value } = await this.#chunks.next();
      if (!value) throw new Error("the connection was closed");
      this.#buffered = Buffer.concat([this.#buffered, value]);
    }
    const taken = this.#buffered.subarray(0, count);
    this.#buffered = this.#buffered.subarray(count);
    return taken;
  }

  async int64(): Promise<bigint> {
    return (await this.bytes(8)).readBigInt64LE();
  }

  async #length(most = MAX_FIELD_BYTES): Promise<number> {
    const length = Number(await this.int64());
    if (length < 0 || length > most) throw new Error("the other side is not a TCPStore");
    return length;
  }

  async field(): Promise<Buffer> {
    return this.bytes(await this.#length());
  }

  async key(): Promise<string> {
    return (await this.field()).toString();
  }

  async keys(): Promise<string[]> {
    const keys = [];
    for (let left = await this.#length(), room = MAX_FIELD_BYTES; left > 0; left--) {
      const key = await this.bytes(await this.#length(room));
      room -= 8 + key.length;
      keys.push(key.toString());
    }
    return keys;
  }
}
