import { checkRules, invalidArgument } from "../base/arguments.js";
import { KernelError } from "../base/errors.js";
import type { DeviceName } from "../runtime/device/device.js";
import type { DType } from "../runtime/tensor/dtype.js";
import { answerChat, endGrammarThreads } from "./chat/answer.js";
import type { ChatGeneration } from "./chat/events.js";
import { CHAT_RULES, splitOptions, type ChatOptions } from "./chat/options.js";
import { prepareChat } from "./chat/prepare.js";
import { Compressor, lacksScorer } from "./compress/compressor.js";
import { COMPRESS_RULES, type CompressOptions } from "./compress/options.js";
import type { Scorer } from "./compress/scorer.js";
import type { Generation } from "./runner/generation.js";
import type { Prompt, Runner } from "./runner/runner.js";
import { GENERATE_RULES, type GenerateOptions } from "./sampling/options.js";
import type { Message } from "./text/chat-input.js";
import type { Tokenizer } from "./text/tokenizer.js";

/** A loaded language model. */
export class Model implements Disposable {
  readonly device: DeviceName;
  /** The dtype of the weights on the device. */
  readonly dtype: DType;
  readonly vocabularySize: number;
  /** The context window, in tokens. It holds the prompt and the answer, except for the answer's last token. */
  readonly maxContext: number;
  /** The most calls that run at once. Others wait their turn. */
  readonly sequences: number;
  /** The token ids that end an answer by default. */
  readonly stopTokens: readonly number[];
  /** Undefined for a folder that has none. */
  readonly tokenizer: Tokenizer | undefined;
  /** @internal */
  readonly runner: Runner;

  /** @internal */
  readonly compressor: Compressor | undefined;

  readonly #follow: (() => Promise<void>) | undefined;
  #following: Promise<void> | undefined;

  /** @internal */
  constructor(runner: Runner, scorer?: Scorer, follow?: () => Promise<void>) {
    this.#follow = follow;
    this.runner = runner;
    this.compressor = scorer && new Compressor(runner, scorer);
    this.device = runner.device;
    this.dtype = runner.dtype;
    this.vocabularySize = runner.vocabularySize;
    this.maxContext = runner.maxContext;
    this.sequences = runner.sequences;
    this.stopTokens = runner.stopTokens;
    this.tokenizer = runner.tokenizer;
  }

  /** Continues a prompt as it stands, with no chat template. */
  generate(prompt: Prompt, options: GenerateOptions & CompressOptions = {}): Generation {
    checkRules("generate", options, { ...GENERATE_RULES, ...COMPRESS_RULES });
    const { compress, ...forSampling } = options;
    if (!compress) return this.runner.generate(prompt, forSampling);
    if (typeof prompt !== "string") throw invalidArgument("A prompt to compress", "text", prompt);
    if (!this.compressor) throw lacksScorer();
    return this.compressor.answer({ text: prompt }, compress, forSampling);
  }

  /** Answers as the assistant. */
  chat(messages: readonly Message[], options: ChatOptions & CompressOptions = {}): ChatGeneration {
    checkRules("chat", options, { ...CHAT_RULES, ...COMPRESS_RULES });
    const [forPrompt, forSampling] = splitOptions(options);
    if (options.compress) {
      if (!this.compressor) throw lacksScorer();
      const source = { messages, options: forPrompt };
      return this.compressor.answer(source, options.compress, forSampling) as ChatGeneration;
    }
    const chat = prepareChat(this.runner.tokenizerFor("chat"), messages, forPrompt, this.maxContext);
    return answerChat(this.runner, chat, forSampling);
  }

  /** The logits of the token after the prompt. */
  logits(prompt: Prompt): Promise<Float32Array> {
    return this.runner.logits(prompt);
  }

  /** For a group's ranks other than 0: does this rank's share of the work, until rank 0 disposes of its model. */
  async follow(): Promise<void> {
    if (!this.#follow)
      throw new KernelError("INVALID_ARGUMENT", "Only a group's ranks other than 0 can follow.");
    await (this.#following ??= this.#follow());
  }

  /** Drops the cached prefixes, so that the next call prefills its whole prompt. */
  reset(): void {
    this.runner.reset();
    this.compressor?.scorer.runner.reset();
  }

  /** Frees the model's memory. Calls that are under way end with `DISPOSED`. */
  dispose(): void {
    this.runner.dispose();
    endGrammarThreads(this.runner);
    this.compressor?.scorer.runner.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}
