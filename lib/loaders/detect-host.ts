import { machine } from "node:os";
import { CPU, describeGpu, resolveDevice } from "../runtime/device/device.js";
import { hostOs, isWindows, toolchain } from "../base/declaration.js";
import { findLibtorches } from "./torch/find-libtorch.js";
import { TORCH_STABLE_ABI } from "./torch/versions.js";
import type { Host } from "../hub/variants/host.js";

/** This machine, for choosing a variant. `backend` is a device name; by default, the default device. */
export function detectHost(backend?: string, libtorch?: string): Host {
  const device = resolveDevice(backend, "A CUDA kernel");
  return {
    cpu: machine(),
    os: hostOs,
    tvmFfi: toolchain.tvmFfi,
    ...(!isWindows && { torchStableAbi: TORCH_STABLE_ABI, ...findLibtorches(libtorch) }),
    ...(device !== CPU && { cuda: describeGpu(device) }),
  };
}
