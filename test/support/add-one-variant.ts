import signatures from "../../test/fixtures/add_one/signature.json" with { type: "json" };
import type { Host } from "../../lib/hub/variants/host.js";
import { formatVariantName } from "../../lib/hub/variants/name.js";
import { variantFiles } from "./hub/fixtures.js";

/** The files of a repo with one variant for `host`: a library with add-one in it, and its signature. */
export function addOneVariant(
  host: Host,
  binary: Uint8Array,
  options: { archs?: string[]; extension?: string; metadata?: object } = {},
) {
  const name = formatVariantName({
    abi: "tvm-ffi",
    abiVersion: host.tvmFfi,
    backend: host.cuda ? "cuda" : "cpu",
    backendVersion: host.cuda && [host.cuda.driver[0], 0],
    cpu: host.cpu,
    os: host.os,
  });
  return variantFiles(name, {
    ...options,
    binary,
    metadata: { "node-kernels": signatures, ...options.metadata },
  });
}
