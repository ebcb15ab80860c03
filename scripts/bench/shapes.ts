// `npm run bench -- shapes MODEL ...`: writes random weights in these shapes ahead of time, and prints their folders.
import { folderOfShape } from "./support/model-folders.js";

for (const folder of await Promise.all(process.argv.slice(2).map((name) => folderOfShape(name))))
  console.log(folder);
