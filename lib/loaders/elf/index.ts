export { explainLoadFailure } from "./explain-load-failure.js";
export { missingLibraryIn, missingSymbolIn } from "./loader-text.js";
export { type Elf, type ElfImport, readConstants, readElf, readExports } from "./read-elf.js";
export { compareSymbolVersions, newestVersion } from "./symbol-versions.js";
export { planRelink, type RelinkOptions, type RelinkPlan } from "./plan-relink.js";
export { sharedLibrariesIn } from "./shared-libraries.js";
