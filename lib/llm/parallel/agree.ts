import { KernelError } from "../../base/errors.js";
import type { Group } from "../../distributed/group.js";
import { Tensor } from "../../runtime/tensor/tensor.js";

/**
 * Runs `work` on every rank, and gives the least value that any of them got for each of `keys`. If it throws on one
 * rank, this throws on all, so that none is left to wait for the timeout.
 */
export async function leastOverRanks<Key extends string>(
  group: Group,
  keys: readonly Key[],
  work: () => Promise<Record<Key, number>>,
): Promise<Record<Key, number>> {
  const [outcome] = await Promise.allSettled([work()]);
  const own = outcome.status === "fulfilled" ? outcome.value : undefined;
  const numbers = Float64Array.of(own ? group.size : group.rank, ...keys.map((key) => own?.[key] ?? 0));
  using tensor = Tensor.from(numbers, { device: group.device });
  await group.allReduce(tensor, { op: "min", out: tensor }).readInto(numbers);
  if (outcome.status === "rejected") throw outcome.reason;
  const [failedRank, ...least] = numbers;
  if (failedRank! < group.size)
    throw new KernelError(
      "GROUP_FAILED",
      `Rank ${failedRank} could not load its share of the model. Its own error says why.`,
    );
  return Object.fromEntries(keys.map((key, index) => [key, least[index]])) as Record<Key, number>;
}
