/** Reads a tokenizer's files, and settles what they disagree on as `transformers` does. */
import * as v from "valibot";
import { isPlainObject } from "../../base/arguments.js";
import { EXTRA_FILES, FILES, readJson, readText } from "../checkpoint/files.js";
import { isFile } from "../gguf/files.js";
import { readHeader } from "../gguf/header.js";
import { tokenizerOf } from "../gguf/tokenizer.js";

const AddedTokenSchema = v.looseObject({ content: v.string(), special: v.optional(v.boolean()) });
export type AddedToken = v.InferOutput<typeof AddedTokenSchema> & { id: number };

const DefinitionSchema = v.looseObject({
  added_tokens: v.array(v.looseObject({ ...AddedTokenSchema.entries, id: v.number() })),
});
const NamedToken = v.union([v.string(), v.object({ content: v.string() })]);
const TokenMapSchema = v.looseObject({ bos_token: v.nullish(NamedToken), eos_token: v.nullish(NamedToken) });
const ConfigSchema = v.looseObject({
  ...TokenMapSchema.entries,
  tokenizer_class: v.nullish(v.string()),
  added_tokens_decoder: v.nullish(v.record(v.pipe(v.string(), v.digits()), AddedTokenSchema)),
  chat_template: v.nullish(
    v.union([v.string(), v.array(v.object({ name: v.string(), template: v.string() }))]),
  ),
});
type Config = v.InferOutput<typeof ConfigSchema>;

const QWEN_TOKENS = { unk_token: "<|endoftext|>", eos_token: "<|endoftext|>", pad_token: "<|endoftext|>" };
/** What a `tokenizer_class` has where no file says otherwise. */
const DEFAULT_TOKENS = new Map<string | undefined, object>([
  ["LlamaTokenizer", { unk_token: "<unk>", bos_token: "<s>", eos_token: "</s>" }],
  ["Qwen2Tokenizer", QWEN_TOKENS],
  ["Qwen3_5Tokenizer", QWEN_TOKENS],
]);

export interface TokenizerFiles {
  /** tokenizer.json, with the added tokens that only the other files declare. */
  readonly definition: { added_tokens: AddedToken[] };
  readonly config: object;
  /** By the names that templates use, such as `bos_token`. */
  readonly specialTokens: ReadonlyMap<string, string>;
  /** Chat templates, by name. */
  readonly templates: ReadonlyMap<string, string>;
}

const readConfig = async (folder: string): Promise<Config> =>
  (await readJson(folder, FILES.tokenizerConfig, ConfigSchema)) ?? {};

/** A config with `added_tokens_decoder` makes special_tokens_map.json obsolete. */
const usesTokenMap = (config: Config) => !config.added_tokens_decoder;

/** Those of `EXTRA_FILES` that this folder's tokenizer reads if they exist. */
export async function extraTokenizerFiles(folder: string): Promise<string[]> {
  const { toolTemplate, specialTokens } = EXTRA_FILES;
  return usesTokenMap(await readConfig(folder)) ? [toolTemplate, specialTokens] : [toolTemplate];
}

async function readSpecialTokens(folder: string, config: Config): Promise<Map<string, string>> {
  const legacy = usesTokenMap(config)
    ? await readJson(folder, EXTRA_FILES.specialTokens, TokenMapSchema)
    : {};
  const defaults = DEFAULT_TOKENS.get(config.tokenizer_class?.replace(/Fast$/, ""));
  const merged: Record<string, unknown> = { ...defaults, ...config, ...legacy };
  const named = [
    ...Object.entries(merged).filter(([name]) => name.endsWith("_token")),
    ...Object.entries(isPlainObject(merged.extra_special_tokens) ? merged.extra_special_tokens : {}),
  ];
  return new Map(
    named.flatMap(([name, token]) =>
      v.is(NamedToken, token) ? [[name, typeof token === "string" ? token : token.content]] : [],
    ),
  );
}

/** Templates in files of their own replace all those in the config. */
async function readTemplates(
  folder: string,
  { chat_template: inConfig }: Config,
): Promise<Map<string, string>> {
  const templates = new Map<string, string>();
  for (const [name, file] of Object.entries({
    default: FILES.template,
    tool_use: EXTRA_FILES.toolTemplate,
  })) {
    const text = await readText(folder, file);
    if (text !== undefined) templates.set(name, text);
  }
  if (templates.size > 0) return templates;
  if (typeof inConfig === "string") return templates.set("default", inConfig);
  return new Map(inConfig?.map(({ name, template }) => [name, template]));
}

/** Reads a model's folder, or a GGUF file. Undefined if that has no tokenizer. */
export async function readTokenizerFiles(folder: string): Promise<TokenizerFiles | undefined> {
  if (isFile(folder)) return tokenizerOf((await readHeader(folder)).metadata);
  const definition = await readJson(folder, FILES.tokenizer, DefinitionSchema);
  if (!definition) return undefined;
  const config = await readConfig(folder);
  const specialTokens = await readSpecialTokens(folder, config);

  // Special tokens that are in the base vocabulary are matched whole as well.
  const { vocab = {} } = Object(definition.model) as { vocab?: Record<string, unknown> };
  const declared = [
    ...Object.entries(config.added_tokens_decoder ?? {}).map(([id, token]) => ({ ...token, id: Number(id) })),
    ...[...specialTokens.values()].map((content) => ({ content, special: true, id: vocab[content] })),
  ];
  const known = new Set(definition.added_tokens.flatMap(({ id, content }) => [id, content]));
  for (const { id, ...token } of declared) {
    if (typeof id !== "number" || known.has(id) || known.has(token.content)) continue;
    definition.added_tokens.push({ ...token, id });
    known.add(id);
  }
  return { definition, config, specialTokens, templates: await readTemplates(folder, config) };
}
