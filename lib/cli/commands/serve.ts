import { once } from "node:events";
import { existsSync } from "node:fs";
import { basename, resolve } from "node:path";
import { type Command, InvalidArgumentError, Option } from "commander";
import type { LoadOptions } from "../../llm/index.js";
import { type Access, checkAccess } from "../../serve/access.js";
import type { Limits } from "../../serve/limits.js";
import { parseCount, parseWholeNumber } from "../common/hub-options.js";
import { addLoadFlags } from "../common/model-options.js";
import { type OutputFlags, printResult, withTransferProgress } from "../common/output.js";

interface Flags extends OutputFlags, LoadOptions, Access, Limits {
  port: number;
  name?: string;
}

function parsePort(text: string): number {
  const port = parseWholeNumber(text);
  if (port > 65_535) throw new InvalidArgumentError("It must be at most 65535.");
  return port;
}

async function serve(source: string, flags: Flags): Promise<void> {
  const {
    maxContext,
    device,
    revision,
    name = existsSync(source) ? basename(resolve(source)) : source,
  } = flags;
  // Check the options before the model's weights are downloaded.
  checkAccess(flags);
  const { loadModel } = await import("../../llm/index.js");
  const { startServer } = await import("../../serve/server.js");
  using model = await withTransferProgress((onProgress) =>
    loadModel(source, { maxContext, device, revision, onProgress }),
  );
  const server = await startServer(model, { ...flags, name, onError: console.error });
  const stopped = Promise.race([once(process, "SIGINT"), once(process, "SIGTERM")]);
  printResult(flags, { url: server.url, model: name }, `Serving ${name} at ${server.url}`);
  await stopped;
  await server.close();
}

export default (command: Command) =>
  addLoadFlags(command)
    .description("serve a language model over the OpenAI API")
    .argument("<model>", "a Hub repo as owner/name, or a folder")
    .option("--host <address>", "where to listen; anywhere but on loopback needs an API key", "127.0.0.1")
    .option("--port <number>", "0 takes a free one", parsePort, 8000)
    .addOption(
      new Option("--api-key <key>", "what clients must send as their bearer token")
        .env("NODE_KERNELS_API_KEY")
        // A key that was read from a file may end in a newline.
        .argParser((key) => key.trim()),
    )
    .option("--name <name>", "what requests call the model (default: the repo, or the folder's name)")
    .option("--max-queue <count>", "the most requests that may wait", parseWholeNumber, 128)
    .option("--max-body <bytes>", "the largest request (default: 32 for each token of context)", parseCount)
    .action(serve);
