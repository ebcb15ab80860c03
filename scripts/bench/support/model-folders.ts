/** Random weights in the shapes of real models. Each is written once, under `$TMPDIR`, and later runs find it there. */
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { rename } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { withLock } from "../../../lib/base/download-lock.js";
import { shapeNamed, type Config } from "./model-shapes.js";
import { writeRandomModel } from "./random-model.js";

/** They are written at the same time. A prime spreads the large matrices of each layer over all of them. */
const SHARDS = 7;

export async function folderOfShape(name: string, config: Config = shapeNamed(name)): Promise<string> {
  const hash = createHash("sha256").update(JSON.stringify(config)).digest("hex");
  const folder = join(tmpdir(), "node-kernels-shapes", `${name}-${hash.slice(0, 8)}`);
  await withLock(`${folder}.lock`, async () => {
    if (existsSync(folder)) return;
    await rename(await writeRandomModel(`${folder}.partial`, config, { shards: SHARDS }), folder);
  });
  return folder;
}
