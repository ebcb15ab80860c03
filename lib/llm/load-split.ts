/** Loads one rank's share of a model that is split over a group. */
import { crc32 } from "node:zlib";
import { invalidArgument } from "../base/arguments.js";
import { KernelError } from "../base/errors.js";
import type { Group } from "../distributed/group.js";
import type { GeneralExecutor } from "./executor/general.js";
import { openExecutor, planExecutor } from "./executor/open-executor.js";
import { findModel, reporterFor, type FoundModel } from "./find-model.js";
import { leastOverRanks } from "./parallel/agree.js";
import { shareOf } from "./parallel/share.js";
import { SplitExecutor } from "./parallel/split-executor.js";
import { disposedError, Runner } from "./runner/runner.js";
import { checkWeights } from "./spec/check-weights.js";
import type { LoadOptions } from "./spec/load-options.js";
import type { WeightSource } from "./spec/weights.js";
import { Tokenizer } from "./text/tokenizer.js";

export async function loadSplit(
  repo: string,
  options: LoadOptions,
  group: Group,
): Promise<{ runner: Runner; follow?: () => Promise<void> }> {
  const { device } = group;
  if (options.drafter !== undefined)
    throw invalidArgument("drafter", "left out for a group", options.drafter);
  // A model that was disposed of during a step has yet to tell the other ranks.
  for (const tenant of group.tenants) if (tenant.isDisposed()) await tenant.leave();
  let found!: FoundModel;
  let weights: WeightSource | undefined;
  let share!: ReturnType<typeof shareOf>;
  let tokenizer: Tokenizer | undefined;
  let executor: GeneralExecutor | undefined;
  try {
    const { sequences, hash, negatedHash } = await leastOverRanks(
      group,
      ["sequences", "hash", "negatedHash"],
      async () => {
        found = await findModel(repo, options, () => Promise.resolve());
        weights = await found.openWeights();
        share = shareOf(checkWeights(found.spec, weights), weights, group);
        tokenizer = await Tokenizer.read(found.tokenizerPath);
        const { capacity } = planExecutor(share.spec, device, options.sequences ?? 1, share);
        const hash = crc32(
          JSON.stringify([found.spec, [...weights.tensors.values()].map(({ format }) => format)]),
        );
        return { sequences: capacity.sequences, hash, negatedHash: -hash };
      },
    );
    if (hash !== -negatedHash)
      throw new KernelError(
        "INVALID_ARGUMENT",
        "The ranks must all load the same model, with the same maxContext.",
      );

    const sizes = await leastOverRanks(group, ["pages", "slots", "stepTokens"], async () => {
      ({ executor } = await openExecutor(
        share.spec,
        share.source,
        device,
        sequences,
        reporterFor(repo, options),
      ));
      return executor;
    });
    const { vocabulary, stopTokens } = found.spec;
    const split = new SplitExecutor(executor!, group, { ...sizes, vocabularySize: vocabulary });
    const runner = Runner.ofExecutor(split.open(), tokenizer, {
      stopTokens,
      defaults: found.generation,
      sequences,
    });
    const leave = () => (runner.dispose(), split.ended);
    const tenant = { isDisposed: () => runner.isDisposed, leave };
    group.tenants.add(tenant);
    void split.ended.then(() => group.tenants.delete(tenant));
    const follow = async () => {
      try {
        if (!runner.isDisposed) return await split.follow();
      } catch (error) {
        if (!runner.isDisposed) throw error;
      }
      throw disposedError();
    };
    return { runner, follow: group.rank === 0 ? undefined : follow };
  } catch (error) {
    executor?.dispose();
    throw error;
  } finally {
    await weights?.close();
  }
}
