/** Random weights in the shapes of real models. Each is written once, under `$TMPDIR`, and later runs find it there. */
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdtemp, readdir, rename, symlink } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { loadTokenizer } from "node-kernels/llm";
import { withLock } from "../../../lib/base/download-lock.js";
import { shapeNamed, type Config } from "./model-shapes.js";
import { writeRandomGguf, type Mix } from "./random-gguf.js";
import { writeRandomModel } from "./random-model.js";

/** They are written at the same time. A prime spreads the large matrices of each layer over all of them. */
const SHARDS = 7;

async function writtenOnce(
  name: string,
  config: Config,
  write: (folder: string) => Promise<string>,
): Promise<string> {
  const hash = createHash("sha256").update(JSON.stringify(config)).digest("hex");
  const folder = join(tmpdir(), "node-kernels-shapes", `${name}-${hash.slice(0, 8)}`);
  await withLock(`${folder}.lock`, async () => {
    if (existsSync(folder)) return;
    await rename(await write(`${folder}.partial`), folder);
  });
  return folder;
}

export const folderOfShape = (name: string, config: Config = shapeNamed(name)): Promise<string> =>
  writtenOnce(name, config, (folder) => writeRandomModel(folder, config, { shards: SHARDS }));

export const ggufOfShape = (name: string, mix: Mix = "Q4_K_M", config: Config = shapeNamed(name)) =>
  writtenOnce(`${name}-${mix}`, config, (folder) => writeRandomGguf(folder, config, mix, SHARDS));

/** A folder of links to a shape's random weights, and to the tokenizer and chat template of a real model. */
export async function chatFolderOfShape(name: string, tokenizer: string): Promise<string> {
  const [weights, { folder: text }] = await Promise.all([folderOfShape(name), loadTokenizer(tokenizer)]);
  const folder = await mkdtemp(`${weights}-chat-`);
  for (const file of await readdir(weights)) await symlink(join(weights, file), join(folder, file));
  for (const file of await readdir(text))
    if (/^(tokenizer|chat_template)/.test(file)) await symlink(join(text, file), join(folder, file));
  return folder;
}
