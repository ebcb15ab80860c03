export type { VariantDecision } from "./choose.js";
export { checkDigest, computeDigest, listFiles } from "./digest.js";
export { findVariants, readMetadata, type VariantFolder } from "./folder.js";
export { compareVersions, type Version } from "../../base/version.js";
export { describeHost, type Host } from "./host.js";
export { type Digest, type KernelMetadata, METADATA_FILE, parseMetadata } from "./metadata.js";
export { type BinaryVariant, formatVariantName, parseVariantName, type Variant } from "./name.js";
