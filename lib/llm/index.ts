export type { Generation, Summary, Token } from "./generation.js";
export type { Embedder, EmbedOptions } from "./embedder/embedder.js";
export { loadEmbedder, type EmbedderOptions } from "./load-embedder.js";
export { loadModel } from "./load-model.js";
export type { Model, Prompt } from "./model.js";
export type { ChatOptions, GenerateOptions, LoadOptions } from "./engine/options.js";
export type { Message, TextPart } from "./text/chat-input.js";
export type { Tokenizer } from "./text/tokenizer.js";
