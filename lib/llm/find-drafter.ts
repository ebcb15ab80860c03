/** Finds a drafter's files on disk, or fetches them from the Hub. */
import * as v from "valibot";
import { KernelError } from "../base/errors.js";
import type { DownloadPlan } from "../hub/model.js";
import { Checkpoint } from "./checkpoint/checkpoint.js";
import { FILES, readJson } from "./checkpoint/files.js";
import { planWeightFiles, weightFiles } from "./checkpoint/weight-files.js";
import { describeDrafter } from "./dflash/drafter-spec.js";
import { unsupportedModel } from "./families/config.js";
import { isFolder } from "./find-model.js";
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
    yield paths.filter((name) => name === FILES.config);
    await readSpec(folder);
    yield yield* planWeightFiles(source, { folder, paths });
  };
  const folder = isFolder(source, {})
    ? source
    : await (await import("../hub/model.js")).downloadModel(source, plan, { signal, onProgress });

  const spec = await readSpec(folder);
  const files = await weightFiles(folder);
  return { spec, openWeights: () => Checkpoint.open(folder, files, false) };
}
