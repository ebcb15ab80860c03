/** The small files of a model's folder. */
import { existsSync, lstatSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import * as v from "valibot";
import { parseDocument } from "../../base/document.js";
import { KernelError } from "../../base/errors.js";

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

/** Refuses a broken link, which would otherwise pass for a file that the model does not have. */
export function hasFile(folder: string, name: string): boolean {
  const path = join(folder, name);
  if (existsSync(path)) return true;
  if (!lstatSync(path, { throwIfNoEntry: false })) return false;
  throw new KernelError(
    "NOT_FOUND",
    `${path} is a link to a file that does not exist. Copy a folder out of the Hub cache with \`cp -rL\`, which follows its links.`,
  );
}

async function readDocument<Schema extends v.GenericSchema>(
  folder: string,
  name: string,
  parse: (text: string) => unknown,
  schema: Schema,
): Promise<v.InferOutput<Schema> | undefined> {
  const path = join(folder, name);
  return hasFile(folder, name) ? parseDocument(await readFile(path), parse, schema, path) : undefined;
}

/** Undefined if the folder has no such file. */
export const readText = (folder: string, name: string) => readDocument(folder, name, String, v.string());

/** Undefined if the folder has no such file. */
export const readJson = <Schema extends v.GenericSchema>(folder: string, name: string, schema: Schema) =>
  readDocument(folder, name, JSON.parse, schema);
