/**
 * Carries rank 0's orders to the other ranks, as NCCL broadcasts on the model's stream.
 *
 * A rank that waits in a broadcast keeps its GPU spinning, and times out in the end. So when rank 0 has had nothing to
 * say for a while, it tells the others to rest. They then wait for a key in the group's store, which it sets to wake them.
 */
import { KernelError } from "../../base/errors.js";
import type { Group } from "../../distributed/group.js";
import { keep } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { GeneralExecutor } from "../executor/general.js";

/** Most messages fit in one broadcast of this size, which starts with their length. A second one carries any rest. */
const FRAME_BYTES = 16_384;
const LENGTH_BYTES = 4;
const IDLE_MS = 200;
/** How a rank that has disposed of its model answers a wake. The others repeat the wake's reason. */
const LEFT = "left";

type OnStream = Pick<GeneralExecutor, "run">;
type Signal = "rest" | "end";

const wakeCounts = new WeakMap<Group, number>();

/** Every rank of a group gets the same keys in the same order. */
function nextWakeKey(group: Group): string {
  const count = (wakeCounts.get(group) ?? 0) + 1;
  wakeCounts.set(group, count);
  return `node-kernels/wake/${count}`;
}

const answerKey = (wakeKey: string, rank: number) => `${wakeKey}/${rank}`;

export class Sender<Message extends object> {
  #isResting = true;
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly group: Group,
    private readonly stream: OnStream,
  ) {}

  async send(message: Message): Promise<void> {
    clearTimeout(this.#timer);
    if (this.#isResting) await this.#wake("listen");
    this.#isResting = false;
    this.#broadcast(message);
  }

  /** To be called once all the collectives that belong to the last message have been enqueued. */
  allowRest(): void {
    this.#timer = setTimeout(() => this.#signal("rest"), IDLE_MS).unref();
  }

  /** Never rejects. */
  async end(): Promise<void> {
    clearTimeout(this.#timer);
    if (this.#isResting) await this.#wake("end").catch(() => undefined);
    else this.#signal("end");
  }

  /** Waits until every rank has answered, since NCCL may block this thread, which also serves the store. */
  async #wake(reason: "listen" | "end"): Promise<void> {
    const { store, size, timeoutMs } = this.group;
    const key = nextWakeKey(this.group);
    const answerKeys = Array.from({ length: size - 1 }, (_, index) => answerKey(key, index + 1));
    const signal = AbortSignal.timeout(timeoutMs);
    store.set(key, Buffer.from(reason));
    try {
      const answers = await Promise.all(answerKeys.map((each) => store.get(each, signal).then(String)));
      await Promise.all([key, ...answerKeys].map((each) => store.delete(each, signal)));
      if (reason === "listen" && answers.includes(LEFT)) throw new Error("A rank has left.");
    } catch (cause) {
      const message =
        "Another rank has stopped, has disposed of its model, or has not called model.follow().";
      this.group.abort(message);
      throw new KernelError("GROUP_FAILED", message, { cause });
    }
  }

  #signal(signal: Signal): void {
    this.#isResting = true;
    try {
      this.#broadcast(signal);
    } catch {
      // The group has failed or been closed, so no rank is listening. The next message reports that.
    }
  }

  #broadcast(message: Message | Signal): void {
    const text = Buffer.from(JSON.stringify(message));
    const bytes = Buffer.alloc(Math.max(FRAME_BYTES, LENGTH_BYTES + text.length));
    text.copy(bytes, bytes.writeUInt32LE(text.length));
    const { group } = this;
    const parts = [bytes.subarray(0, FRAME_BYTES), bytes.subarray(FRAME_BYTES)].filter(
      ({ length }) => length > 0,
    );
    for (const part of parts)
      this.stream.run(() =>
        group.broadcast(Tensor.fromBytes(part, { dtype: "uint8", device: group.device })),
      );
  }
}

export class Receiver<Message extends object> {
  /** The key that this rank waits for, or was last woken by. */
  #key: string | undefined;
  #hasEnded = false;

  constructor(
    private readonly group: Group,
    private readonly stream: OnStream,
  ) {}

  /** The messages of rank 0's `Sender`, up to its end. */
  async *messages(): AsyncGenerator<Message> {
    try {
      while ((await this.#awaken()) === "listen") {
        for (let message = await this.#receive(); message !== "rest"; message = await this.#receive()) {
          if (message === "end") return;
          yield message;
        }
      }
    } finally {
      this.#hasEnded = true;
    }
  }

  /** Answers rank 0's next wake in advance. A wait that is under way can only be ended by failing the group. */
  leave(): void {
    if (this.#hasEnded) return;
    const { group } = this;
    this.#answer(this.#key ?? nextWakeKey(group), LEFT);
    if (this.#key) group.abort(`Rank ${group.rank} disposed of its model while it was following.`);
  }

  /** Gives the reason for which rank 0 wakes this rank. */
  async #awaken(): Promise<string> {
    const key = (this.#key = nextWakeKey(this.group));
    const reason = await this.group.store.get(key).then(String, (cause: unknown) => {
      throw new KernelError("GROUP_FAILED", "Rank 0 has stopped without disposing of the model.", { cause });
    });
    this.#answer(key, reason);
    return reason;
  }

  #answer(key: string, answer: string): void {
    this.group.store.set(answerKey(key, this.group.rank), Buffer.from(answer));
  }

  async #receive(): Promise<Message | Signal> {
    const frame = await this.#receiveBytes(FRAME_BYTES);
    const end = LENGTH_BYTES + frame.readUInt32LE();
    const bytes =
      end > FRAME_BYTES ? Buffer.concat([frame, await this.#receiveBytes(end - FRAME_BYTES)]) : frame;
    return JSON.parse(bytes.toString("utf8", LENGTH_BYTES, end)) as Message | Signal;
  }

  async #receiveBytes(length: number): Promise<Buffer> {
    const { group, stream } = this;
    const bytes = Buffer.alloc(length);
    using tensor = stream.run(() => keep(Tensor.empty([length], { dtype: "uint8", device: group.device })));
    stream.run(() => group.broadcast(tensor));
    await stream.run(() => tensor.readInto(bytes));
    return bytes;
  }
}
