import { existsSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { checkRules, invalidArgument, wholeFrom, type Rule } from "../base/arguments.js";
import { KernelError } from "../base/errors.js";
import { reportingErrors } from "../hub/failures.js";
import type { DownloadPlan } from "../hub/model.js";
import { CPU, deviceName, resolveDevice, type DeviceName } from "../runtime/device/device.js";
import { checkpointEntry, weightFiles } from "./checkpoint/checkpoint.js";
import { FILES } from "./checkpoint/files.js";
import { Embedder } from "./embedder/embedder.js";
import { readModules, readSettings, SETTINGS_FILES } from "./embedder/settings.js";
import { loadWeights } from "./embedder/weights.js";
import { LOAD_RULES, type LoadOptions } from "./engine/options.js";
import { isFolder, lacksWeights } from "./find-model.js";
import { subwordTokenizer, type Tokenize } from "./subword/subword-tokenizer.js";
import { readTokenizerFiles } from "./text/tokenizer-config.js";

const DTYPES = ["float16", "bfloat16", "float32"] as const;

export interface EmbedderOptions extends Pick<LoadOptions, "revision" | "signal"> {
  /** By default the first GPU, or the CPU on a machine with none. */
  device?: DeviceName;
  /** By default float16 on a GPU, and float32 on the CPU. A GPU does not take float32. */
  dtype?: (typeof DTYPES)[number];
  /** Cuts texts off at this many tokens, in place of the repo's limit. */
  maxLength?: number;
  /** Reports any download. */
  onProgress?: LoadOptions["onProgress"];
}

const RULES: Record<keyof EmbedderOptions, Rule> = {
  device: ['"cpu", "cuda" or "cuda:N"', (value) => typeof value === "string"],
  dtype: [`one of ${DTYPES.join(", ")}`, (value) => DTYPES.some((name) => name === value)],
  maxLength: wholeFrom(2),
  revision: LOAD_RULES.revision,
  signal: LOAD_RULES.signal,
  onProgress: LOAD_RULES.onProgress,
};

/** Loads a BERT or XLM-RoBERTa embedding model from a folder, or else from the Hub repo `owner/name`. */
export async function loadEmbedder(repoOrFolder: string, options: EmbedderOptions = {}): Promise<Embedder> {
  if (typeof repoOrFolder !== "string")
    throw invalidArgument("The first argument of loadEmbedder", "a string", repoOrFolder);
  checkRules("loadEmbedder", options, RULES);
  return reportingErrors(() => load(repoOrFolder, options), options.signal);
}

async function load(source: string, options: EmbedderOptions): Promise<Embedder> {
  const ordinal = resolveDevice(options.device);
  const { dtype = ordinal === CPU ? "float32" : "float16" } = options;
  if (ordinal !== CPU && dtype === "float32")
    throw invalidArgument("dtype", "float16 or bfloat16 on a GPU", dtype);

  const folder = isFolder(source, options) ? source : await download(source, options);
  const declared = await readSettings(folder);
  const { maxLength = declared.maxLength } = options;
  if (maxLength > declared.mostTokens)
    throw invalidArgument(
      "maxLength",
      `at most ${declared.mostTokens}, the positions that this model has`,
      maxLength,
    );
  const settings = { ...declared, maxLength };
  const tokenize = await readTokenizer(folder, settings.lowersCase);
  const entry = checkpointEntry({}, (name) => existsSync(join(folder, name)));
  if (!existsSync(join(folder, entry))) throw lacksWeights(source, entry);
  options.signal?.throwIfAborted();
  const target = { device: deviceName(ordinal), dtype };
  return new Embedder(
    settings,
    await loadWeights(folder, await weightFiles(folder, entry), settings, target),
    tokenize,
  );
}

/** The small files come first, so that a model that cannot run is refused before its weights are fetched. */
async function download(repo: string, { revision, signal, onProgress }: EmbedderOptions): Promise<string> {
  const plan: DownloadPlan = async function* ({ folder, paths }) {
    const inRepo = (name: string) => paths.includes(name);
    yield SETTINGS_FILES.filter(inRepo);
    const { poolingFile } = await readModules(folder);
    if (poolingFile) yield [poolingFile];
    await readSettings(folder);
    const entry = checkpointEntry({}, inRepo);
    if (!inRepo(entry)) throw lacksWeights(repo, entry);
    yield [FILES.tokenizer, entry];
    yield await weightFiles(folder, entry);
  };
  const { downloadModel } = await import("../hub/model.js");
  return downloadModel(repo, plan, { revision, signal, onProgress });
}

/** `transformers` lets these settings of a BERT tokenizer's config overrule tokenizer.json. */
const BertConfigSchema = v.object({
  tokenizer_class: v.optional(v.picklist(["BertTokenizer", "BertTokenizerFast"])),
  do_lower_case: v.optional(v.boolean()),
  strip_accents: v.nullish(v.boolean()),
  tokenize_chinese_chars: v.optional(v.boolean()),
});

async function readTokenizer(folder: string, lowersCase: boolean): Promise<Tokenize> {
  const path = join(folder, FILES.tokenizer);
  const files = await readTokenizerFiles(folder);
  if (!files) throw new KernelError("NOT_FOUND", `${path} does not exist.`);
  const { definition, config } = files;
  const { normalizer } = definition as { normalizer?: Record<string, unknown> };
  if (normalizer?.type === "BertNormalizer" && v.is(BertConfigSchema, config)) {
    normalizer.lowercase = config.do_lower_case ?? normalizer.lowercase;
    normalizer.strip_accents = config.strip_accents ?? normalizer.strip_accents;
    normalizer.handle_chinese_chars = config.tokenize_chinese_chars ?? normalizer.handle_chinese_chars;
  }
  return subwordTokenizer(definition, path, lowersCase);
}
