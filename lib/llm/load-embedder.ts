import { checkRules, invalidArgument } from "../base/arguments.js";
import { reportingErrors } from "../hub/failures.js";
import type { Embedder } from "./embedder/embedder.js";
import { EMBEDDER_RULES, type EmbedderOptions } from "./embedder/options.js";

/** Loads a BERT or XLM-RoBERTa embedding model from a folder, or else from the Hub repo `owner/name`. */
export async function loadEmbedder(repoOrFolder: string, options: EmbedderOptions = {}): Promise<Embedder> {
  if (typeof repoOrFolder !== "string")
    throw invalidArgument("The first argument of loadEmbedder", "a string", repoOrFolder);
  checkRules("loadEmbedder", options, EMBEDDER_RULES);
  // Imported here, so that a program that only generates text does not wait for the ops to load.
  const { openEmbedder } = await import("./open-embedder.js");
  return reportingErrors(() => openEmbedder(repoOrFolder, options), options.signal);
}
