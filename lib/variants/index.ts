export type { VariantDecision } from "./choose.js";
export { checkDigest, computeDigest, listFiles } from "./digest.js";
export { findVariants, readMetadata, type VariantFolder } from "./folder.js";
export { compareVersions, describeHost, type Host, type Version } from "./host.js";
export { type Digest, type KernelMetadata, METADATA_FILE, parseMetadata } from "./metadata.js";
export { type BinaryVariant, formatVariantName, parseVariantName, type Variant } from "./name.js";
