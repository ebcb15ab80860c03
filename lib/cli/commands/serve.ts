import { once } from "node:events";
import { existsSync } from "node:fs";
import { basename, resolve } from "node:path";
import { type Command, InvalidArgumentError, Option } from "commander";
import { KernelError } from "../../base/errors.js";
import { LOAD_RULES, type LoadOptions } from "../../llm/spec/load-options.js";
import type { Access } from "../../serve/access.js";
import type { Limits } from "../../serve/limits.js";
import type { Models } from "../../serve/server.js";
import { parseCount, parseWholeNumber } from "../common/hub-options.js";
import {
  addLoadFlags,
  checkFlag,
  loadModelAsFlagged,
  loadOptionsOf,
  MODEL_ARGUMENT,
} from "../common/model-options.js";
import { type OutputFlags, printResult, withTransferProgress } from "../common/output.js";

interface Flags extends OutputFlags, LoadOptions, Access, Limits {
  port: number;
  gpus?: number;
  name?: string;
  embedder?: string;
  truncateInputs?: boolean;
}

function parsePort(text: string): number {
  const port = parseWholeNumber(text);
  if (port > 65_535) throw new InvalidArgumentError("It must be at most 65535.");
  return port;
}

const parseSequences = (text: string) =>
  checkFlag(LOAD_RULES.sequences, text === "auto" ? text : Number(text));

const nameOf = (source: string) => (existsSync(source) ? basename(resolve(source)) : source);

async function loadEmbedder(source: string, { device, revision }: LoadOptions) {
  const llm = await import("../../llm/index.js");
  return withTransferProgress((onProgress) => llm.loadEmbedder(source, { device, revision, onProgress }));
}

async function ranksFor(source: string, { gpus = 1, ...flags }: Flags) {
  if (gpus === 1) return undefined;
  return (await import("../common/ranks.js")).startRanks(gpus, source, loadOptionsOf(flags));
}

function report(flags: Flags, url: string, { text, embeddings }: Models): void {
  const { device, sequences, maxContext, cacheTokens } = text?.model.runner ?? {};
  const where = (flags.gpus ?? 1) > 1 ? `${flags.gpus} GPUs` : device;
  const lines = [
    text && `Serving ${text.name} at ${url}`,
    text &&
      `  on ${where}, ${sequences} sequence${sequences === 1 ? "" : "s"} at once, of up to ${maxContext} tokens, in a KV cache of ${cacheTokens}`,
    embeddings && `Serving ${embeddings.name} at ${url}/embeddings`,
    embeddings && `  on ${embeddings.model.device}, for texts of up to ${embeddings.model.maxLength} tokens`,
  ];
  const result = {
    url,
    model: text?.name,
    device,
    sequences,
    maxContext,
    cacheTokens,
    embedder: embeddings?.name,
  };
  printResult(
    flags,
    result,
    lines.filter((line) => line !== undefined),
  );
}

async function serve(source: string | undefined, flags: Flags): Promise<void> {
  // Check the options before any weights are downloaded.
  if (source === undefined && flags.embedder === undefined)
    throw new KernelError("INVALID_ARGUMENT", "Name a language model to serve, or give --embedder, or both.");
  const { startServer } = await import("../../serve/server.js");
  const options = { ...flags, onError: console.error };
  // A server with no models finds a port that is in use, or a host that needs a key. It closes before any client gets in.
  await (await startServer({}, options)).close();
  // --name and --revision are the language model's, unless the embedding model is served alone.
  const { name, revision }: Partial<Flags> = source === undefined ? flags : {};
  // The embedding model comes first, because the language model sizes itself from the memory that is left.
  using embedder =
    flags.embedder === undefined ? undefined : await loadEmbedder(flags.embedder, { ...flags, revision });
  await using ranks = source === undefined ? undefined : await ranksFor(source, flags);
  using model =
    source === undefined ? undefined : await loadModelAsFlagged(source, { ...flags, group: ranks?.group });
  const models = {
    text: model && { name: flags.name ?? nameOf(source!), model },
    embeddings: embedder && {
      name: name ?? nameOf(flags.embedder!),
      model: embedder,
      truncate: flags.truncateInputs,
    },
  };
  const server = await startServer(models, options);
  const stopped = Promise.race([once(process, "SIGINT"), once(process, "SIGTERM")]);
  report(flags, server.url, models);
  await Promise.race([stopped, ranks?.lost ?? stopped]).finally(() => server.close());
}

export default (command: Command) =>
  addLoadFlags(command)
    .description("serve language and embedding models over the OpenAI and Anthropic APIs")
    .argument("[model]", `a language model: ${MODEL_ARGUMENT}`)
    .option(
      "--sequences <count>",
      "how many answers run at once; auto follows the free memory",
      parseSequences,
      "auto",
    )
    .addOption(
      new Option("--gpus <count>", "split the language model over the first GPUs, with NCCL")
        .argParser(parseCount)
        .conflicts(["device", "drafter"]),
    )
    .option("--scorer <model>", "a small language model, which lets requests ask for prompt compression")
    .option("--embedder <model>", "an embedding model, to serve alone or beside the language model")
    .option("--truncate-inputs", "cut off texts that are too long to embed, instead of refusing them")
    .option("--host <address>", "where to listen; anywhere but on loopback needs an API key", "127.0.0.1")
    .option("--port <number>", "0 takes a free one", parsePort, 8000)
    .addOption(
      new Option("--api-key <key>", "the key that clients must send")
        .env("NODE_KERNELS_API_KEY")
        // A key that was read from a file may end in a newline.
        .argParser((key) => key.trim()),
    )
    .option("--name <name>", "what requests call the model (default: the repo, or the folder's name)")
    .option("--max-queue <count>", "the most requests that may wait", parseWholeNumber, 128)
    .option("--max-body <bytes>", "the largest request (default: 32 for each token of context)", parseCount)
    .action(serve);
