import { checkRules } from "../base/arguments.js";
import type { DeviceName } from "../runtime/device/device.js";
import type { DType } from "../runtime/tensor/dtype.js";
import { answerChat } from "./chat/answer.js";
import type { ChatGeneration } from "./chat/events.js";
import { CHAT_RULES, splitOptions, type ChatOptions } from "./chat/options.js";
import { prepareChat } from "./chat/prepare.js";
import type { Generation } from "./runner/generation.js";
import type { Prompt, Runner } from "./runner/runner.js";
import type { GenerateOptions } from "./sampling/options.js";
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
  /** The token ids that end an answer by default. */
  readonly stopTokens: readonly number[];
  /** Undefined for a folder that has none. */
  readonly tokenizer: Tokenizer | undefined;
  /** @internal */
  readonly runner: Runner;

  /** @internal */
  constructor(runner: Runner) {
    this.runner = runner;
    this.device = runner.device;
    this.dtype = runner.dtype;
    this.vocabularySize = runner.vocabularySize;
    this.maxContext = runner.maxContext;
    this.stopTokens = runner.stopTokens;
    this.tokenizer = runner.tokenizer;
  }

  /** Continues a prompt as it stands, with no chat template. */
  generate(prompt: Prompt, options: GenerateOptions = {}): Generation {
    return this.runner.generate(prompt, options);
  }

  /** Answers as the assistant. */
  chat(messages: readonly Message[], options: ChatOptions = {}): ChatGeneration {
    checkRules("chat", options, CHAT_RULES);
    const [forPrompt, forSampling] = splitOptions(options);
    const chat = prepareChat(this.runner.tokenizerFor("chat"), messages, forPrompt, this.maxContext);
    return answerChat(this.runner, chat, forSampling);
  }

  /** The logits of the token after the prompt. */
  logits(prompt: Prompt): Promise<Float32Array> {
    return this.runner.logits(prompt);
  }

  /** Drops the cached prefixes, so that the next call prefills its whole prompt. */
  reset(): void {
    this.runner.reset();
  }

  /** Frees the model's memory. Calls that are under way end with `DISPOSED`. */
  dispose(): void {
    this.runner.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}
