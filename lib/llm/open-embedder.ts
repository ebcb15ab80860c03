/** Finds an embedding model's files, and reads its settings, tokenizer and weights. */
import { join } from "node:path";
import * as v from "valibot";
import { invalidArgument } from "../base/arguments.js";
import { KernelError } from "../base/errors.js";
import type { DownloadPlan } from "../hub/model.js";
import { CPU, deviceName, resolveDevice } from "../runtime/device/device.js";
import { FILES } from "./checkpoint/files.js";
import { planWeightFiles, weightFiles } from "./checkpoint/weight-files.js";
import { Embedder } from "./embedder/embedder.js";
import type { EmbedderOptions } from "./embedder/options.js";
import { readModules, readSettings, SETTINGS_FILES } from "./embedder/settings.js";
import { loadWeights } from "./embedder/weights.js";
import { isFolder } from "./find-model.js";
import { subwordTokenizer, type Tokenize } from "./subword/subword-tokenizer.js";
import { readTokenizerFiles } from "./text/tokenizer-config.js";

export async function openEmbedder(source: string, options: EmbedderOptions): Promise<Embedder> {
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
  const files = await weightFiles(folder);
  options.signal?.throwIfAborted();
  const target = { device: deviceName(ordinal), dtype };
  return new Embedder(settings, await loadWeights(folder, files, settings, target), tokenize);
}

/** The small files come first, so that a model that cannot run is refused before its weights are fetched. */
async function download(repo: string, { revision, signal, onProgress }: EmbedderOptions): Promise<string> {
  const plan: DownloadPlan = async function* ({ folder, paths }) {
    const inRepo = (name: string) => paths.includes(name);
    yield SETTINGS_FILES.filter(inRepo);
    const { poolingFile } = await readModules(folder);
    if (poolingFile) yield [poolingFile];
    await readSettings(folder);
    yield [FILES.tokenizer, ...(yield* planWeightFiles(repo, { folder, paths }))];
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
