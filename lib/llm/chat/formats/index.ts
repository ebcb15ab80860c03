import { HERMES, LLAMA, MISTRAL, MISTRAL_LIST } from "./json-calls.js";
import { TAGGED } from "./tagged-calls.js";

export const CALL_FORMATS = {
  hermes: HERMES,
  tagged: TAGGED,
  llama: LLAMA,
  mistral: MISTRAL,
  mistralList: MISTRAL_LIST,
};

export type FormatName = keyof typeof CALL_FORMATS;
