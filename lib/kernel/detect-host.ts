import { machine } from "node:os";
import { CPU, describeGpu, resolveDevice } from "../cuda/device.js";
import { toolchain } from "../toolchain/declaration.js";
import type { Host } from "../variants/host.js";

/** This machine, for choosing a variant. `backend` is a device name; by default, the default device. */
export function detectHost(backend?: string): Host {
  const device = resolveDevice(backend, "A CUDA kernel");
  return {
    cpu: machine(),
    os: process.platform,
    tvmFfi: toolchain.tvmFfi,
    ...(device !== CPU && { cuda: describeGpu(device) }),
  };
}
