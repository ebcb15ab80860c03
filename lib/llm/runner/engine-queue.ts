/** Runs jobs one after another on the megakernel. Each reuses the prefix that it shares with the last. */
import { setImmediate } from "node:timers/promises";
import type { Engine, Request } from "../engine/engine.js";
import { sample, type Draw } from "../../ops/sample/sample.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { noneAllowedError } from "../sampling/logits.js";
import { SCORING } from "../sampling/sampler.js";
import type { Answer, Backend, Job, Occupancy, Outcome } from "../scheduler/job.js";
import type { Speculation } from "../scheduler/speculation.js";
import { unlessAborted } from "./unless-aborted.js";

/** The kernel sees only token ids, so a stop string ends its launch through an abort with this reason. */
const STOP_STRING = Symbol("stop string");

async function choose(values: Float32Array, draw: Draw) {
  using logits = Tensor.from(values, { shape: [1, values.length], device: "cpu" });
  return (await sample(logits, [draw]))[0]!;
}

export class EngineQueue implements Backend {
  readonly sequences = 1;
  #queue: Promise<unknown> = Promise.resolve();
  #running = 0;
  /** The key of the last job, whose tokens the engine holds. */
  #cacheKey: string | undefined;

  constructor(private readonly engine: Engine) {}

  /** The megakernel's KV cache is one page. */
  get occupancy(): Occupancy {
    const running = this.#running;
    const pagesCached = this.#cacheKey === undefined ? 0 : 1 - running;
    return { running, pages: 1, pagesInUse: running, pagesCached, preemptions: 0 };
  }

  /** A job that is aborted while it waits fails at once. */
  run(job: Job): Promise<Outcome> {
    const earlier = this.#queue;
    const result = unlessAborted(earlier, job.signal).then(async () => {
      job.signal.throwIfAborted();
      this.#running++;
      try {
        return await this.#perform(job);
      } finally {
        this.#running--;
      }
    });
    this.#queue = Promise.allSettled([earlier, result]).then(() => undefined);
    return result;
  }

  dispose(): void {
    const { memory } = this.engine;
    const free = () => memory.dispose();
    if (this.#running === 0) free();
    else this.#queue.then(() => memory.stream.synchronize()).then(free, free);
  }

  async #perform(job: Job): Promise<Outcome> {
    const { prompt, signal, scoring, answer } = job;
    if (job.cacheKey !== this.#cacheKey) this.engine.reset();
    this.#cacheKey = job.cacheKey;
    job.onStart?.();
    // Every request below has this `stable`, so that a recurrent state is saved there and no later.
    const request = { prompt, stable: Math.min(job.stable, prompt.length - 1), signal };
    const upTo = (position: number) => ({ ...request, prompt: prompt.subarray(0, position + 1) });
    const reusedTokens = await this.engine.prepare(scoring ? upTo(scoring.from) : request);
    // Prefill gives no logits, so the tokens that need them are decoded.
    for (let position = scoring?.from ?? Infinity; position < prompt.length; position++) {
      const logits = await this.engine.logits(upTo(position));
      const [given, { alternatives, onLogits, onLogprobs }] = [prompt[position + 1], scoring!];
      onLogits?.(logits, position);
      if (onLogprobs && given !== undefined)
        onLogprobs(
          (await choose(logits, { row: 0, position, settings: SCORING, alternatives, given })).logprobs!,
        );
    }

    let speculation: Speculation | undefined;
    if (answer?.sampler.fitsKernel) {
      const { speculate, sampling } = answer.sampler.settings;
      if (scoring) await this.engine.prepare(request);
      speculation = speculate ? this.engine.speculation(prompt, sampling) : undefined;
      await this.#sampleInKernel(request, answer, speculation);
    } else if (answer) await this.#sampleOnHost(request, answer);
    const { draftedTokens = 0, acceptedTokens = 0 } = speculation ?? {};
    return { reusedTokens, draftedTokens, acceptedTokens };
  }

  async #sampleInKernel(
    request: Request,
    answer: Answer,
    speculation: Speculation | undefined,
  ): Promise<void> {
    const { sampling } = answer.sampler.settings;
    const { signal } = request;
    const launch = new AbortController();
    signal.throwIfAborted();
    signal.addEventListener("abort", () => launch.abort(signal.reason));
    let generated = 0;
    const onToken = (id: number) => {
      const kernelGoesOn = ++generated < answer.count && !sampling.stopTokens.includes(id);
      if (!answer.onToken({ id }) && kernelGoesOn) launch.abort(STOP_STRING);
    };
    try {
      await this.engine.decode({ ...request, signal: launch.signal }, answer.count, sampling, onToken, {
        speculation,
      });
    } catch (error) {
      if (error !== STOP_STRING) throw error;
    }
  }

  /** One launch for each token. The engine sees a prompt that grows by a token, and reuses all the rest. */
  async #sampleOnHost(request: Request, answer: Answer): Promise<void> {
    const { prompt, signal } = request;
    const { sampler } = answer;
    const tokens = new Int32Array(prompt.length + answer.count);
    tokens.set(prompt);
    for (let length = prompt.length, goesOn = true; goesOn; length++) {
      // By the next turn of the event loop the kernel is running, and the constraint can work beside it.
      const mask = setImmediate().then(() => sampler.prepare());
      const logits = await this.engine.logits({ ...request, prompt: tokens.subarray(0, length) });
      await unlessAborted(mask, signal);
      const choice = await choose(logits, sampler.draw(0, length - 1));
      if (choice.id < 0) throw noneAllowedError();
      sampler.accept(choice.id);
      tokens[length] = choice.id;
      goesOn = answer.onToken(choice);
    }
  }
}
