/** Reads the JSON files that say what a folder's model is. */
import { join } from "node:path";
import * as v from "valibot";
import { checkShape } from "../../base/document.js";
import { KernelError } from "../../base/errors.js";
import { isSafePath } from "../../hub/cache-layout.js";
import { describeModel, stopTokens } from "../families/index.js";
import { readScheme, type Scheme } from "../schemes/scheme.js";
import type { ModelSpec } from "../spec/spec.js";
import { EXTRA_FILES, FILES, readJson } from "./files.js";

const ConfigSchema = v.looseObject({
  transformers_weights: v.nullish(
    v.pipe(
      v.string(),
      v.check(isSafePath, "Expected a path inside the folder"),
      v.regex(/\.safetensors(\.index\.json)?$/, "Expected a safetensors file or its index"),
    ),
  ),
});

export interface ModelConfig {
  readonly spec: ModelSpec;
  /** What generation_config.json holds. */
  readonly generation: object | undefined;
  /** Undefined for a checkpoint that is not quantised. */
  readonly scheme: Scheme | undefined;
  /** The safetensors file or shard index that the config names, if it names one. */
  readonly weightsFile: string | undefined;
}

export async function readConfig(folder: string, wantedContext?: number): Promise<ModelConfig> {
  const source = join(folder, FILES.config);
  const json = await readJson(folder, FILES.config, ConfigSchema);
  if (!json) {
    throw new KernelError(
      "NOT_FOUND",
      `${source} does not exist. A model's folder is what \`save_pretrained\` writes.`,
    );
  }
  const spec = describeModel(json, source, wantedContext);
  const scheme = readScheme(json, await readJson(folder, EXTRA_FILES.quantization, v.unknown()), source);
  const generation = await readJson(folder, FILES.generation, v.looseObject({}));
  return {
    ...withGeneration(spec, generation, join(folder, FILES.generation)),
    scheme,
    weightsFile: json.transformers_weights ?? undefined,
  };
}

/** Adds the end tokens of a generation config to those of the spec. */
export function withGeneration(spec: ModelSpec, generation: object | undefined, source: string) {
  const { eos_token_id } = checkShape(
    generation ?? {},
    v.object({ eos_token_id: stopTokens }),
    source,
    "INVALID_FILE",
  );
  return { spec: { ...spec, stopTokens: [...spec.stopTokens, eos_token_id].flat() }, generation };
}
