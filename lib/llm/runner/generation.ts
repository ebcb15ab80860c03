/** The stream of one answer's tokens. */
import type { DraftCounts } from "../scheduler/speculation.js";
import type { Logprobs } from "../../ops/sample/sample.js";

export interface Token {
  readonly id: number;
  /** The text that can be shown now. Empty for a control token, for part of a character, and with no tokenizer. */
  readonly text: string;
  /** Present if the option `logprobs` asks for it. */
  readonly logprobs?: Logprobs;
}

export interface Summary extends DraftCounts {
  /** A stop token or string, `maxTokens`, or a full context. */
  readonly reason: "stop" | "length" | "context";
  /** The stop string that ended the answer, if one did. */
  readonly stopString?: string;
  readonly promptTokens: number;
  /** With the option `compress`: how many more tokens than `promptTokens` the prompt had before. */
  readonly droppedTokens?: number;
  /** How many of the prompt's tokens were still in the KV cache from an earlier call, and so skipped prefill. */
  readonly reusedTokens: number;
  readonly generatedTokens: number;
  /** The time to the first token, without any wait in the queue; and the time from the first token to the last. */
  readonly promptMs: number;
  readonly generateMs: number;
}

/** Starts when it is first read. Leaving the loop stops it. */
export interface Generation extends AsyncIterableIterator<Token> {
  /** Set once the last token has been read. */
  readonly summary: Summary | undefined;
  /**
   * If the option `promptLogprobs` asks for them: one for each token of the prompt, from its second. They are complete
   * once the first token has been read, or the loop has ended.
   */
  readonly promptLogprobs?: readonly Logprobs[];
}

/** Generates an answer and passes each token to `emit`, until it is done or `cancelled`. */
export type Producer = (emit: (token: Token) => void, cancelled: AbortSignal) => Promise<Summary>;

/**
 * The producer never waits for the reader. So a reader that pauses for good, or that calls the model again inside
 * its loop, cannot hold up the model's queue.
 */
export function streamOf(produce: Producer, checkWanted: () => void): Generation {
  const cancel = new AbortController();
  async function* read(): AsyncGenerator<Token, undefined> {
    const waiting: Token[] = [];
    let wake: (() => void) | undefined;
    let settled = false;
    const result = produce((token) => {
      waiting.push(token);
      wake?.();
    }, cancel.signal);
    const settle = () => {
      settled = true;
      wake?.();
    };
    result.then(settle, settle);
    while (!settled || waiting.length > 0) {
      if (waiting.length === 0) await new Promise<void>((resolve) => (wake = resolve));
      for (const token of waiting.splice(0)) {
        checkWanted();
        yield token;
      }
    }
    if (!cancel.signal.aborted) generation.summary = await result;
  }

  const tokens = read();
  const generation = {
    summary: undefined as Summary | undefined,
    next: () => tokens.next(),
    return() {
      cancel.abort();
      return tokens.return(undefined);
    },
    [Symbol.asyncIterator]: (): Generation => generation,
  };
  return generation;
}
