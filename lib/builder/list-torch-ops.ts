// The program that `build` runs to load a newly linked torch library, which is in the working directory. It writes
// the library's ops as JSON. Arguments: VARIANT TORCH_RELEASE -o OUTPUT.
import { writeFileSync } from "node:fs";
import { messageOf } from "../base/errors.js";
import type { ResolvedKernel } from "../hub/types.js";
import { parseVariantName } from "../hub/variants/name.js";
import { detectHost } from "../loaders/detect-host.js";
import { openLibrary } from "../loaders/load.js";

const [name = "", libtorch = "", , output = ""] = process.argv.slice(2);
const kernel = {
  repo: name,
  directory: process.cwd(),
  variant: parseVariantName(name),
  metadata: { id: name },
};
try {
  const { ops } = await openLibrary(kernel as ResolvedKernel, detectHost("cpu", libtorch));
  writeFileSync(output, JSON.stringify([...ops]));
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 1;
}
