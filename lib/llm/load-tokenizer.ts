import { checkRules, invalidArgument } from "../base/arguments.js";
import { KernelError } from "../base/errors.js";
import { reportingErrors } from "../hub/failures.js";
import type { DownloadPlan } from "../hub/model.js";
import { FILES } from "./checkpoint/files.js";
import { isFolder } from "./find-model.js";
import { findGgufTokenizer, ggufTokenizerPlan, holdsOnlyGguf, isGguf } from "./gguf/find.js";
import { LOAD_RULES, type LoadOptions } from "./spec/load-options.js";
import { extraTokenizerFiles } from "./text/tokenizer-config.js";
import { Tokenizer } from "./text/tokenizer.js";

export type TokenizerOptions = Pick<LoadOptions, "revision" | "signal" | "onProgress">;

/** Loads a language model's tokenizer and chat template, without its weights, from any source that `loadModel` takes. */
export async function loadTokenizer(repoOrPath: string, options: TokenizerOptions = {}): Promise<Tokenizer> {
  if (typeof repoOrPath !== "string")
    throw invalidArgument("The first argument of loadTokenizer", "a string", repoOrPath);
  const { revision, signal, onProgress } = LOAD_RULES;
  checkRules("loadTokenizer", options, { revision, signal, onProgress });
  return reportingErrors(async () => {
    const tokenizer = await Tokenizer.read(await findTokenizer(repoOrPath, options));
    if (tokenizer) return tokenizer;
    throw new KernelError("NOT_FOUND", `${repoOrPath} has no ${FILES.tokenizer}.`);
  }, options.signal);
}

async function findTokenizer(source: string, options: TokenizerOptions): Promise<string> {
  if (isGguf(source)) return findGgufTokenizer(source, options);
  if (isFolder(source, options)) return source;
  let ggufPath: string | undefined;
  const plan: DownloadPlan = async function* (snapshot) {
    const { folder, paths, isOffline } = snapshot;
    ggufPath = holdsOnlyGguf(paths) ? yield* ggufTokenizerPlan(source, undefined, snapshot) : undefined;
    if (ggufPath) return;
    const inRepo = (name: string) => paths.includes(name);
    yield [FILES.tokenizer, FILES.tokenizerConfig, FILES.template].filter(inRepo);
    if (!isOffline) yield (await extraTokenizerFiles(folder)).filter(inRepo);
  };
  const { downloadModel } = await import("../hub/model.js");
  const folder = await downloadModel(source, plan, options);
  return ggufPath ?? folder;
}
