/** Answers the calls that ask for compression. */
import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { answerChat } from "../chat/answer.js";
import { streamOf, type Generation } from "../runner/generation.js";
import { checkWanted, type Runner } from "../runner/runner.js";
import { settingsOf, type GenerateOptions } from "../sampling/options.js";
import { compress, planCompression, type LongPrompt, type Ranker, type Source } from "./compress.js";
import type { Compression } from "./options.js";
import type { Scorer } from "./scorer.js";

export const lacksScorer = (): KernelError =>
  new KernelError(
    "INVALID_ARGUMENT",
    "compress needs a small model to rank the text. Name one with the option scorer of loadModel, or with --scorer.",
  );

export class Compressor {
  constructor(
    private readonly runner: Runner,
    readonly scorer: Scorer,
  ) {}

  get #target() {
    return { tokenizer: this.runner.tokenizerFor("compress"), maxContext: this.runner.maxContext };
  }

  shorten(prompt: LongPrompt, { signal, cacheKey, maxTokens }: GenerateOptions, cancelled?: AbortSignal) {
    const rank: Ranker = (chunks, question) =>
      this.scorer.rank(chunks, question, { signals: [signal, cancelled], cacheKey });
    return compress(this.#target, prompt, rank, maxTokens);
  }

  /** Bad arguments throw from the call itself, and the scorer starts when the answer is first read. */
  answer(source: Source, compression: Compression, options: GenerateOptions): Generation {
    const { runner } = this;
    const { promptLogprobs, signal } = settingsOf("generate", options, runner);
    if (promptLogprobs !== undefined)
      throw invalidArgument("promptLogprobs", "left out if the prompt is compressed", promptLogprobs);
    const prompt = planCompression(this.#target, source, compression);
    return streamOf(
      async (emit, cancelled) => {
        const { ids, chat, droppedTokens } = await this.shorten(prompt, options, cancelled);
        checkWanted(cancelled);
        const answer = chat ? answerChat(runner, chat, options) : runner.generate(ids, options);
        cancelled.addEventListener("abort", () => void answer.return!());
        for await (const token of answer) emit(token);
        return { ...answer.summary!, droppedTokens };
      },
      () => checkWanted(signal),
    );
  }
}
