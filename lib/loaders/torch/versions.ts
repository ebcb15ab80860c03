import type { Version } from "../../base/version.js";

/** The newest stable ABI that `binding/abi/torch/stable` has been checked against. */
export const TORCH_STABLE_ABI: Version = [2, 16];

/** The first libtorch whose C interface is enough to call a classic kernel. */
export const OLDEST_LIBTORCH: Version = [2, 9];
