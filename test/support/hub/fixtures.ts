import { createHash } from "node:crypto";
import type { Host } from "../../../lib/hub/variants/host.js";
import type { Files } from "./store.js";

export const CPU_HOST: Host = { cpu: "x86_64", os: "linux", tvmFfi: [0, 1], torchStableAbi: [2, 13] };
export const H100_HOST: Host = { ...CPU_HOST, cuda: { driver: [13, 0], capability: [9, 0] } };
export const CPU_VARIANT = "tvm-ffi01-cpu-x86_64-linux";
export const CUDA_VARIANT = "tvm-ffi01-cu130-x86_64-linux";

interface VariantOptions {
  /** By default a few bytes that are no real library. With null there is none. */
  binary?: string | Uint8Array | null;
  extension?: string;
  archs?: string[];
  /** More files, by their path in the variant. */
  files?: Files;
  /** Keys that are added to `metadata.json`, or replace its own. */
  metadata?: object;
}

/** The files of a variant with a correct digest, by their path in the repo. */
export function variantFiles(name: string, options: VariantOptions = {}): Files {
  const type = /-cu(da|\d)/.test(name) ? "cuda" : "cpu";
  const { binary = `binary of ${name}`, extension = ".so" } = options;
  const files = {
    ...(binary !== null && { [`_demo${extension}`]: binary }),
    "__init__.py": "",
    ...options.files,
  };
  const hashes = Object.entries(files).map(([path, bytes]) => [
    path,
    createHash("sha256").update(bytes).digest("base64"),
  ]);
  const metadata = {
    name: "demo",
    id: "_demo",
    version: 1,
    license: "Apache-2.0",
    "python-depends": [],
    backend: { type, archs: options.archs },
    digest: { algorithm: "sha256", files: Object.fromEntries(hashes) },
    ...options.metadata,
  };
  const all = Object.entries({ ...files, "metadata.json": JSON.stringify(metadata) });
  return Object.fromEntries(all.map(([path, bytes]) => [`build/${name}/${path}`, bytes]));
}
