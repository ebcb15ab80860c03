import { checkRules, invalidArgument } from "../base/arguments.js";
import { KernelError } from "../base/errors.js";
import { reportingErrors } from "../hub/failures.js";
import type { DownloadPlan } from "../hub/model.js";
import { FILES } from "./checkpoint/files.js";
import { isFolder } from "./find-model.js";
import { LOAD_RULES, type LoadOptions } from "./spec/load-options.js";
import { extraTokenizerFiles } from "./text/tokenizer-config.js";
import { Tokenizer } from "./text/tokenizer.js";

export type TokenizerOptions = Pick<LoadOptions, "revision" | "signal" | "onProgress">;

/** Loads a language model's tokenizer and chat template, without its weights, from a folder or else a Hub repo. */
export async function loadTokenizer(
  repoOrFolder: string,
  options: TokenizerOptions = {},
): Promise<Tokenizer> {
  if (typeof repoOrFolder !== "string")
    throw invalidArgument("The first argument of loadTokenizer", "a string", repoOrFolder);
  const { revision, signal, onProgress } = LOAD_RULES;
  checkRules("loadTokenizer", options, { revision, signal, onProgress });
  return reportingErrors(async () => {
    const folder = isFolder(repoOrFolder, options) ? repoOrFolder : await download(repoOrFolder, options);
    const tokenizer = await Tokenizer.read(folder);
    if (tokenizer) return tokenizer;
    throw new KernelError("NOT_FOUND", `${repoOrFolder} has no ${FILES.tokenizer}.`);
  }, options.signal);
}

async function download(repo: string, options: TokenizerOptions): Promise<string> {
  const plan: DownloadPlan = async function* ({ folder, paths, isOffline }) {
    const inRepo = (name: string) => paths.includes(name);
    yield [FILES.tokenizer, FILES.tokenizerConfig, FILES.template].filter(inRepo);
    if (!isOffline) yield (await extraTokenizerFiles(folder)).filter(inRepo);
  };
  const { downloadModel } = await import("../hub/model.js");
  return downloadModel(repo, plan, options);
}
