export type { Generation, Summary, Token } from "./generation.js";
export { loadModel } from "./load-model.js";
export type { Model, Prompt } from "./model.js";
export type { ChatOptions, GenerateOptions, LoadOptions } from "./engine/options.js";
export type { Message, TextPart } from "./text/chat-input.js";
export type { Tokenizer } from "./text/tokenizer.js";
