// Installs the last commit from a git URL, which builds it, and runs the main job.
import { pathToFileURL } from "node:url";
import { packageRoot } from "../../lib/base/declaration.js";
import { inScratchFolder, main } from "../shell.js";
import { checkUsable, installConsumer } from "./consumer.js";

await main(() =>
  inScratchFolder((folder) =>
    checkUsable(installConsumer(folder, `git+${pathToFileURL(packageRoot).href}`, [])),
  ),
);
