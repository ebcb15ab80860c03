/** Finds a drafter's files on disk, or fetches them from the Hub. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { KernelError } from "../base/errors.js";
import type { DownloadPlan } from "../hub/model.js";
import { Checkpoint, checkpointEntry, weightFiles } from "./checkpoint/checkpoint.js";
import { FILES, readJson } from "./checkpoint/files.js";
import { describeDrafter } from "./dflash/drafter-spec.js";
import { unsupportedModel } from "./families/config.js";
import { isFolder, lacksWeights } from "./find-model.js";
import { isGguf } from "./gguf/find.js";
import type { LoadOptions } from "./spec/load-options.js";
import type { ModelSpec } from "./spec/spec.js";

/** The weights are downloaded only if the drafter fits `target`. */
export async function findDrafter(source: string, target: ModelSpec, { signal, onProgress }: LoadOptions) {
  if (isGguf(source)) throw unsupportedModel(source, "the GGUF format", "drafters in safetensors");
  async function readSpec(folder: string) {
    const json = await readJson(folder, FILES.config, v.looseObject({}));
    if (json) return describeDrafter(json, source, target);
    throw new KernelError("NOT_FOUND", `The drafter ${source} has no ${FILES.config}.`);
  }
  const plan: DownloadPlan = async function* ({ folder, paths }) {
    const inRepo = (name: string) => paths.includes(name);
    yield [FILES.config, FILES.index].filter(inRepo);
    await readSpec(folder);
    const entry = checkpointEntry({}, inRepo);
    if (!inRepo(entry)) throw lacksWeights(source, entry);
    yield await weightFiles(folder, entry);
  };
  const folder = isFolder(source, {})
    ? source
    : await (await import("../hub/model.js")).downloadModel(source, plan, { signal, onProgress });

  const spec = await readSpec(folder);
  const entry = checkpointEntry({}, (name) => existsSync(join(folder, name)));
  const files = await weightFiles(folder, entry);
  return { spec, openWeights: () => Checkpoint.open(folder, files, false) };
}
