/** Decodes a sequence that runs alone on the megakernel, which samples many tokens in each launch. */
import { MEGAKERNEL, SAMPLE } from "../../runtime/native/kernel-constants.js";
import type { Launch, Solo } from "../executor/executor.js";
import type { PagedCache } from "./paged-cache.js";
import type { Sequence } from "./sequence.js";

/** A launch needs its pages beforehand. It evicts cached prefixes for at most this many tokens, which it may not reach. */
const EVICTING_STEPS = 256;

/** Runs until the sequence ends, or `hasCompany`. Only its newest token is then still to be taken in. */
export async function decodeAlone(
  solo: Solo,
  cache: PagedCache,
  sequence: Sequence,
  hasCompany: () => boolean,
): Promise<void> {
  const { tokens, speculation, job } = sequence;
  const lease = sequence.lease!;
  const stint = (sequence.stint = solo.begin(tokens, lease.slot, job.answer!.sampler.settings.sampling));
  const { maxSteps } = solo;

  function onResult(result: number): void {
    cache.commit(lease, tokens, tokens.length);
    if (result === MEGAKERNEL.aborted) return;
    sequence.read(sequence.nextOutput++, { id: result === MEGAKERNEL.notFinite ? SAMPLE.notFinite : result });
  }
  function launchFor(inputs: number): Launch {
    cache.reserve(lease, lease.length + inputs);
    return { token: tokens.at(-1)!, position: lease.length, pages: lease.pages, onResult };
  }
  const wantsPause = () => hasCompany() || (speculation?.wantsPause() ?? false);

  try {
    // The first launch has no draft, so that prompt lookup can index the prompt while the kernel runs.
    for (let draft: readonly number[] = []; !sequence.ending;) {
      const before = tokens.length;
      if (draft.length > 0) {
        await stint.verify(launchFor(1 + draft.length), draft);
        speculation!.record(tokens.length - before);
      } else {
        const steps = Math.min(maxSteps, sequence.room, Math.max(EVICTING_STEPS, cache.freeTokens));
        await stint.decode(launchFor(steps), steps, wantsPause);
      }
      if (sequence.ending || hasCompany()) break;
      draft = (await speculation?.draft(Math.min(maxSteps * MEGAKERNEL.verifyTokens, sequence.room))) ?? [];
    }
  } finally {
    sequence.stint = undefined;
    cache.trim(lease, tokens.length);
  }
}
