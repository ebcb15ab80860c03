import { join, resolve } from "node:path";
import { requireHomeFolder } from "../base/home.js";

/** Where fetched tools are kept, for all projects of this user. */
export function toolchainDirectory(): string {
  const { NODE_KERNELS_TOOLCHAIN_DIR: chosen, XDG_CACHE_HOME: caches } = process.env;
  if (chosen) return resolve(chosen);
  const parent = caches || join(requireHomeFolder("NODE_KERNELS_TOOLCHAIN_DIR"), ".cache");
  return resolve(parent, "node-kernels", "toolchain");
}
