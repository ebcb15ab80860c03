/** Runs every rank's share of a model in step. Rank 0 has the scheduler, and the others repeat its executor's calls. */
import { KernelError } from "../../base/errors.js";
import type { Group } from "../../distributed/group.js";
import { keep } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { withChanges, type Executor, type Segment } from "../executor/executor.js";
import type { GeneralExecutor } from "../executor/general.js";
import { Receiver, Sender } from "./channel.js";
import { vocabularySpan } from "./share.js";

/** A call that changes pages or slots. It matters only to later steps, so it travels with the next one. */
type Change = [method: "accept", count: number] | [method: "copyPage" | "copySlot", from: number, to: number];

interface Order {
  readonly changes: readonly Change[];
  readonly segments: readonly Segment[];
}

/** What holds for the split model as a whole. */
export type Whole = Pick<Executor, "vocabularySize" | "pages" | "slots" | "stepTokens">;

function apply(share: Executor, change: Change): void {
  if (change[0] === "accept") share.accept(change[1]);
  else share[change[0]](change[1], change[2]);
}

/** Only the data of a segment, which the scheduler may have given more fields. */
const plain = ({ tokens, position, pages, slot, outputs, drafted }: Segment): Segment => ({
  tokens: Array.from(tokens),
  position,
  pages,
  slot,
  outputs,
  drafted,
});

export class SplitExecutor {
  #onEnded!: (told?: Promise<void>) => void;
  /** Resolves once its executor has been disposed of, and uses the group no more. */
  readonly ended = new Promise<void>((resolve) => (this.#onEnded = resolve));
  readonly #receiver: Receiver<Order>;

  /** Takes over `share`. */
  constructor(
    private readonly share: GeneralExecutor,
    private readonly group: Group,
    private readonly whole: Whole,
  ) {
    share.allReduce = (partial) => void group.allReduce(partial, { out: partial });
    this.#receiver = new Receiver(group, share);
  }

  /** The executor for this rank's scheduler. */
  open(): Executor {
    const own = this.group.rank === 0 ? this.#leading() : this.#following();
    return withChanges(this.share, { ...this.whole, solo: undefined, ...own });
  }

  /** Does as rank 0 says, until that disposes of its executor. */
  async follow(): Promise<void> {
    for await (const { changes, segments } of this.#receiver.messages()) {
      for (const change of changes) apply(this.share, change);
      (await this.#step(segments)).dispose();
    }
  }

  #leading(): Partial<Executor> {
    const sender = new Sender<Order>(this.group, this.share);
    const changes: Change[] = [];
    const change = (...call: Change) => {
      apply(this.share, call);
      changes.push(call);
    };
    return {
      accept: (count) => change("accept", count),
      copyPage: (from, to) => change("copyPage", from, to),
      copySlot: (from, to) => change("copySlot", from, to),
      step: async (segments) => {
        await sender.send({ changes: changes.splice(0), segments: segments.map(plain) });
        using parts = await this.#step(segments);
        sender.allowRest();
        return this.#joined(parts);
      },
      dispose: () => {
        this.#onEnded(sender.end());
        this.share.dispose();
      },
    };
  }

  #following(): Partial<Executor> {
    return {
      step: refuseStep,
      dispose: () => {
        this.#receiver.leave();
        this.#onEnded();
        this.share.dispose();
      },
    };
  }

  /** Gives every rank's logits, as `[ranks, outputs, tokens of one share]`. */
  async #step(segments: readonly Segment[]): Promise<Tensor> {
    const { share, group } = this;
    try {
      if (segments.some(({ tokens }) => tokens[0]! < 0))
        share.run(() => group.broadcast(share.chosen.slice(0, 0, this.whole.stepTokens)));
      using logits = await share.step(segments);
      return share.run(() => keep(group.allGather(logits)));
    } catch (error) {
      // This rank has missed some collectives, so its later ones would be matched with the wrong ones.
      group.abort(`A step of the model failed on rank ${group.rank}.`);
      throw error;
    }
  }

  #joined(parts: Tensor): Tensor<"float32"> {
    const { size, device } = this.group;
    const { vocabularySize } = this.whole;
    return this.share.run(() => {
      const logits = Tensor.empty([parts.shape[1]!, vocabularySize], { device });
      for (let rank = 0; rank < size; rank++)
        logits.slice(1, ...vocabularySpan(vocabularySize, { rank, size })).copyFrom(parts.select(0, rank));
      return keep(logits);
    });
  }
}

const refuseStep = () =>
  Promise.reject(
    new KernelError(
      "INVALID_ARGUMENT",
      "Only rank 0 runs a split model. The other ranks call model.follow().",
    ),
  );
