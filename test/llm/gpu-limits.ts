// The documented limits of GPUs with little shared memory, which the tests expect there.
import { devices } from "node-kernels";

const sharedKiB = (devices()[0]?.sharedMemoryPerBlock ?? Infinity) / 1024;

/** Whether this GPU has room to verify drafts. Without that, a model decodes plainly. */
export function canVerify({ text_config, ...config }) {
  const { hidden_size, intermediate_size, linear_num_value_heads = 0, ...heads } = text_config ?? config;
  const mixers = [heads.num_attention_heads * heads.head_dim, 128 * linear_num_value_heads];
  if (sharedKiB <= 64) return Math.max(hidden_size, intermediate_size, ...mixers) <= 1024;
  return sharedKiB > 100 || hidden_size <= 5120;
}
