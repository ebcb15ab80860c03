// Installs the last commit from a git URL, which builds it, and runs the main job.
import { pathToFileURL } from "node:url";
import { packageRoot } from "../../lib/base/declaration.js";
import { inScratchFolder, main } from "../shell.js";
import { checkTypes, installConsumer } from "./consumer.js";
import { checkMainJob } from "./exercise.js";
import { thisSystem } from "./systems.js";

await main(() =>
  inScratchFolder((folder) => {
    checkTypes(installConsumer(folder, `git+${pathToFileURL(packageRoot).href}`, []));
    return checkMainJob(thisSystem(folder));
  }),
);
