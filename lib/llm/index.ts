export type { Generation, Summary, Token } from "./runner/generation.js";
export type { Embedder } from "./embedder/embedder.js";
export type { EmbedderOptions, EmbedOptions } from "./embedder/options.js";
export { loadEmbedder } from "./load-embedder.js";
export { loadModel } from "./load-model.js";
export { loadTokenizer, type TokenizerOptions } from "./load-tokenizer.js";
export type { Model } from "./model.js";
export type { Prompt } from "./runner/runner.js";
export type {
  AssistantMessage,
  ChatGeneration,
  ChatSummary,
  ChatToken,
  ToolCallPiece,
} from "./chat/events.js";
export type {
  ChatOptions,
  JsonSchema,
  ReasoningEffort,
  Tool,
  ToolChoice,
  ToolDefinition,
} from "./chat/options.js";
export type { Compression, CompressOptions } from "./compress/options.js";
export type { Logprob, Logprobs } from "../ops/sample/sample.js";
export type { GenerateOptions } from "./sampling/options.js";
export type { LoadOptions } from "./spec/load-options.js";
export type { Message, TextPart, ToolCall } from "./text/chat-input.js";
export type { Tokenizer } from "./text/tokenizer.js";
