export { explainLoadFailure } from "./explain-load-failure.js";
export { type Elf, type ElfImport, readElf } from "./read-elf.js";
export { compareSymbolVersions, newestVersion } from "./symbol-versions.js";
