import { existsSync } from "node:fs";
import { join } from "node:path";
import { packageRoot } from "../../../lib/base/declaration.js";
import { MODEL_SHAPES, type Config } from "./model-shapes.js";
import { writeRandomModel } from "./random-model.js";

/** Random weights in the shapes of a real model, which are kept under build/. */
export async function folderOfShape(
  name: string,
  config: Config = MODEL_SHAPES[name as keyof typeof MODEL_SHAPES],
): Promise<string> {
  const folder = join(packageRoot, "build/llm-models", name);
  if (!existsSync(join(folder, "model.safetensors"))) await writeRandomModel(folder, config);
  return folder;
}
