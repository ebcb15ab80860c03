export type { Generation, Summary, Token } from "./generation.js";
export type { Embedder } from "./embedder/embedder.js";
export type { EmbedderOptions, EmbedOptions } from "./embedder/options.js";
export { loadEmbedder } from "./load-embedder.js";
export { loadModel } from "./load-model.js";
export type { Model, Prompt } from "./model.js";
export type { ChatOptions, GenerateOptions, LoadOptions } from "./engine/options.js";
export type { Message, TextPart } from "./text/chat-input.js";
export type { Tokenizer } from "./text/tokenizer.js";
