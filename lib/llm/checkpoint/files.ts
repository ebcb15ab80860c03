/** The small files of a model's folder. */
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type * as v from "valibot";
import { parseDocument } from "../../base/document.js";

export const FILES = {
  config: "config.json",
  generation: "generation_config.json",
  tokenizer: "tokenizer.json",
  tokenizerConfig: "tokenizer_config.json",
  template: "chat_template.jinja",
  index: "model.safetensors.index.json",
};

/** Files that few models need. A model that is cached without them still loads offline. */
export const EXTRA_FILES = {
  /** Weights that need it are refused without it. */
  quantization: "hf_quant_config.json",
  specialTokens: "special_tokens_map.json",
  toolTemplate: "additional_chat_templates/tool_use.jinja",
};

/** Undefined if the folder has no such file. */
export async function readOptional(folder: string, name: string): Promise<Uint8Array | undefined> {
  const path = join(folder, name);
  return existsSync(path) ? readFile(path) : undefined;
}

export async function readJson<Schema extends v.GenericSchema>(
  folder: string,
  name: string,
  schema: Schema,
): Promise<v.InferOutput<Schema> | undefined> {
  const bytes = await readOptional(folder, name);
  return bytes && parseDocument(bytes, JSON.parse, schema, join(folder, name));
}
