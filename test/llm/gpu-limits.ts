// The documented limits of GPUs with little shared memory, which the tests expect there.
import { devices } from "node-kernels";

const sharedKiB = (devices()[0]?.sharedMemoryPerBlock ?? Infinity) / 1024;

function widestLayer({ text_config, ...config }) {
  const { hidden_size, intermediate_size } = text_config ?? config;
  return Math.max(hidden_size, intermediate_size);
}

/** Whether this GPU can run the model at all. */
export const canDecode = (config) => sharedKiB > 64 || widestLayer(config) <= 8192;

/** Whether it has room to verify drafts. Without that, a model decodes plainly. */
export const canVerify = (config) => sharedKiB > 100 || (sharedKiB > 64 && widestLayer(config) <= 4096);
