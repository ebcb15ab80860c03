// The megakernel's part of an Executor, played on the CPU with the executor's own steps. It asserts its side of the contract.
import assert from "node:assert/strict";
import { setImmediate } from "node:timers/promises";
import { withChanges, type Executor, type Launch } from "../../lib/llm/executor/executor.js";
import { MEGAKERNEL } from "../../lib/runtime/native/kernel-constants.js";
import { plainChoice } from "./plain-sampler.js";

export interface SoloSettings {
  maxSteps?: number;
  verifies?: boolean;
  /** Plays an MTP head. */
  predicting?: (tokens: number[]) => number;
  /** How many more steps run before a pause or an interruption takes effect. */
  lag?: number;
  /** Receives a line for each launch and step. */
  log?: string[];
}

export function withSolo(executor: Executor, settings: SoloSettings = {}): Executor {
  const { maxSteps = 64, verifies = true, predicting, lag = 1, log } = settings;
  let current: object | undefined;
  let isRunning = false;
  function endStint() {
    assert(!isRunning);
    current = undefined;
  }

  function begin(sequence: readonly number[], slot: number, sampling) {
    const tokens = [...sequence];
    let isInterrupted = false;
    let hasLaunched = false;

    /** Runs steps while `goesOn(results)`. */
    async function run({ token, position, pages, onResult }: Launch, goesOn: (results: number) => boolean) {
      assert(current === stint && !isRunning && token === tokens.at(-1) && position === tokens.length - 1);
      [isRunning, hasLaunched, isInterrupted] = [true, true, false];
      try {
        for (let results = 1, late = 0; ; results++) {
          await setImmediate();
          const segment = { tokens: tokens.slice(-1), position: tokens.length - 1, pages, slot, outputs: 1 };
          using logits = await executor.step([segment]);
          const id = plainChoice(await logits.toArray(), tokens, sampling) ?? MEGAKERNEL.notFinite;
          const result = isInterrupted && late++ >= lag ? MEGAKERNEL.aborted : id;
          tokens.push(result);
          onResult(result);
          if (result < 0 || sampling.stopTokens.includes(result) || !goesOn(results)) return;
        }
      } finally {
        isRunning = false;
      }
    }
    const checkRoom = ({ position, pages }, inputs: number) =>
      assert(position + inputs <= Math.min(executor.maxContext, pages.length * executor.pageSize));

    const stint = {
      decode(launch: Launch, steps: number, wantsPause: () => boolean) {
        assert(steps >= 1 && steps <= maxSteps);
        checkRoom(launch, steps);
        log?.push(`decode ${steps}`);
        let late = 0;
        return run(launch, (results) => results < steps && !((late > 0 || wantsPause()) && late++ >= lag));
      },
      verify(launch: Launch, draft: readonly number[]) {
        const passes = (1 + draft.length) / MEGAKERNEL.verifyTokens;
        assert(verifies && Number.isInteger(passes) && passes <= maxSteps);
        checkRoom(launch, 1 + draft.length);
        log?.push(`verify ${draft.length}`);
        return run(launch, (results) => tokens.at(-1) === draft[results - 1]);
      },
      interrupt: () => void (isInterrupted = true),
      async predict(given: readonly number[], pages: readonly number[]) {
        assert(current === stint && hasLaunched && given.join() === tokens.join());
        checkRoom({ position: tokens.length - 1, pages }, MEGAKERNEL.verifyTokens);
        const guessed = [...tokens];
        for (let count = 1; count < MEGAKERNEL.verifyTokens; count++) guessed.push(predicting(guessed));
        await setImmediate();
        return { guesses: guessed.slice(tokens.length), cost: 0.3 };
      },
    };
    endStint();
    return (current = stint);
  }

  const stepAs = (name: string) => (segments) => {
    endStint();
    log?.push(`${name} ${segments.map(({ tokens }) => tokens.length).join("+")}`);
    return executor.step(segments);
  };
  const step = (segment) => stepAs("logits")([segment]);
  return withChanges(executor, {
    solo: { maxSteps, verifies, predicts: predicting !== undefined, endsPrompts: true, begin, step },
    step: stepAs("step"),
    copyPage: (from, to) => (endStint(), executor.copyPage(from, to)),
    copySlot: (from, to) => (endStint(), executor.copySlot(from, to)),
    dispose: () => (endStint(), executor.dispose()),
  });
}
