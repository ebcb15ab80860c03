/** What a `Runner` asks of the scheduler, which runs its calls. */
import type { Choice, Logprobs } from "../../ops/sample/sample.js";
import type { Sampler } from "../sampling/sampler.js";
import type { DraftCounts } from "./speculation.js";

/** One call on a model. */
export interface Job {
  readonly prompt: Int32Array;
  /** How many of its tokens the conversation's next prompt is expected to start with. */
  readonly stable: number;
  /** Only jobs with equal keys share prefixes. */
  readonly cacheKey: string;
  readonly signal: AbortSignal;
  readonly scoring?: Scoring;
  /** What to generate after the prompt, if anything. */
  readonly answer?: Answer;
  /** Called when the job first leaves the queue. */
  onStart?(): void;
}

/** What a job wants to know about each token of its prompt, from position `from` on. */
export interface Scoring {
  readonly from: number;
  /** Receives the logits that follow the token. It is for a job with no answer. */
  readonly onLogits?: (logits: Float32Array, position: number) => void;
  /** With `alternatives`: receives the log-probabilities of the prompt's next token. */
  readonly onLogprobs?: (logprobs: Logprobs) => void;
  readonly alternatives?: number;
}

export interface Answer {
  /** The most tokens, at least 1. */
  readonly count: number;
  readonly sampler: Sampler;
  /** Returns whether the answer goes on. */
  onToken(choice: Choice): boolean;
}

export interface Outcome extends DraftCounts {
  readonly reusedTokens: number;
}

export interface Occupancy {
  /** How many calls hold a place in the batch. */
  readonly running: number;
  /** The KV cache's pages: all of them, those of running calls, and those that only keep a prefix for later. */
  readonly pages: number;
  readonly pagesInUse: number;
  readonly pagesCached: number;
  /** How often a call has had to give up its pages and wait, since the model was loaded. */
  readonly preemptions: number;
}

export interface Backend {
  /** The most jobs that run at once. */
  readonly sequences: number;
  readonly occupancy: Occupancy;
  /** Settles once the job holds nothing any more. An abort rejects it with the signal's reason. */
  run(job: Job): Promise<Outcome>;
  /** Frees the device's memory, as soon as the jobs have ended. The caller has aborted them all. */
  dispose(): void;
}
