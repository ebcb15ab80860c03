/**
 * Ranks the chunks of a text by the attention that a small model pays to them while it reads the question.
 *
 * A model attends to some tokens whatever it is asked, such as the first and the latest. So the weights under an empty
 * question are subtracted, as in in-context re-ranking (Chen et al., arXiv 2410.02642).
 */
import { setImmediate } from "node:timers/promises";
import type { DeviceName } from "../../runtime/device/device.js";
import { openExecutor } from "../executor/open-executor.js";
import { unsupportedModel } from "../families/config.js";
import { Runner, type CallOptions } from "../runner/runner.js";
import type { ModelSpec } from "../spec/spec.js";
import type { OnLoad, WeightSource } from "../spec/weights.js";
import type { Tokenizer } from "../text/tokenizer.js";
import { attentionReader, seesAll } from "./attention-reader.js";

/**
 * The text is read in windows of this many tokens, question included. Time is then linear, and memory constant. With
 * windows of 2,048, SmolLM2-135M found the answer to about half as many of the benchmark's tuning questions.
 */
const WINDOW = 896;
/** The KV cache holds this many tokens, so that a further question on a text that fits costs only its own. */
const CACHED_TOKENS = 8192;
/** Of a longer question, only the end is read. */
const QUESTION_TOKENS = 128;
const QUESTION_CHARACTERS = 8 * QUESTION_TOKENS;
const EMPTY_QUESTION = "N/A";
/** How much of its neighbours' scores a chunk gets. A sentence often needs the one beside it to be understood. */
const NEIGHBOUR_SHARE = 0.5;

/** The tokens of some chunks. The first `repeated` were in the window before too. */
interface Window {
  readonly window: number[][];
  readonly repeated: number;
}

/** The root damps the few chunks that draw much attention under any question. */
const rootOfMean = (weights: Float32Array) =>
  Math.sqrt(weights.reduce((sum, weight) => sum + weight, 0) / Math.max(1, weights.length));

/** The spec that a scorer runs with. Throws if the model cannot be one. */
export function scorerSpec(spec: ModelSpec, source: string): ModelSpec {
  const attends = spec.layers.some(
    ({ mixer: { body } }) => body.kind === "attention" && seesAll(body, WINDOW),
  );
  if (attends && spec.context >= WINDOW)
    return { ...spec, predictor: undefined, context: Math.min(spec.context, CACHED_TOKENS) };
  throw unsupportedModel(source, `no layer that attends to ${WINDOW} tokens`, "scorers that have one");
}

export class Scorer {
  static async open(
    spec: ModelSpec,
    weights: WeightSource,
    tokenizer: Tokenizer,
    device: DeviceName,
    onLoad: OnLoad,
  ): Promise<Scorer> {
    const { executor } = await openExecutor(spec, weights, device, 1, onLoad);
    const reader = attentionReader(executor, WINDOW);
    return new Scorer(Runner.ofExecutor(reader, tokenizer, { stopTokens: [] }), tokenizer, spec.vocabulary);
  }

  private constructor(
    readonly runner: Runner,
    private readonly tokenizer: Tokenizer,
    private readonly vocabulary: number,
  ) {}

  async rank(chunks: readonly string[], question: string, options: CallOptions = {}): Promise<number[]> {
    const [opening, lead] = [this.tokenizer.encode("Text:"), this.#encode("\n\nQuestion:")];
    const ask = (text: string) =>
      this.#encode(` ${text.trim().slice(-QUESTION_CHARACTERS)}\nAnswer:`).slice(-QUESTION_TOKENS);
    const [asked, empty] = [ask(question), ask(EMPTY_QUESTION)];
    const room = WINDOW - opening.length - lead.length - QUESTION_TOKENS;

    const gainsOf = async ({ window, repeated }: Window) => {
      const text = [...opening, ...window.flat(), ...lead];
      const weights = await this.#meanWeights(text, asked, options);
      const usual = await this.#meanWeights(text, empty, options);
      let end = opening.length;
      const gains = window.map(({ length }) => {
        const start = (end += length) - length;
        return rootOfMean(weights.subarray(start, end)) - rootOfMean(usual.subarray(start, end));
      });
      return gains.slice(repeated);
    };

    const scores: number[] = [];
    const windows = this.#windows(chunks, room);
    // The device has started on a window by the next turn of the event loop, and runs while the next is tokenized.
    const tokenizeNext = () => setImmediate().then(() => windows.next());
    for (let next = windows.next(); !next.done;) {
      let gains;
      [gains, next] = await Promise.all([gainsOf(next.value), tokenizeNext()]);
      scores.push(...gains);
    }
    return scores.map((own, at) => own + NEIGHBOUR_SHARE * ((scores[at - 1] ?? 0) + (scores[at + 1] ?? 0)));
  }

  /** Control tokens that the text spells out are left out. */
  #encode(text: string): number[] {
    return this.tokenizer.encodePiece(text).filter((id) => id < this.vocabulary && this.tokenizer.isText(id));
  }

  /**
   * The chunks' tokens, in runs of at most `room`. Each run is tokenized when it is needed, to spare the event loop.
   * The tokens of a short run would each get more attention, so the last is filled up with `repeated` earlier chunks.
   */
  *#windows(chunks: readonly string[], room: number): Generator<Window, void> {
    let [previous, window, length] = [[] as number[][], [] as number[][], 0];
    for (const chunk of chunks) {
      const ids = this.#encode(chunk).slice(0, room);
      if (length + ids.length > room) {
        yield { window, repeated: 0 };
        [previous, window, length] = [window, [], 0];
      }
      window.push(ids);
      length += ids.length;
    }
    const filling = previous.slice(previous.findLastIndex((ids) => (length += ids.length) > room) + 1);
    if (window.length > 0) yield { window: [...filling, ...window], repeated: filling.length };
  }

  /** The attention to each token of `text`, averaged over the tokens of `question`. */
  async #meanWeights(text: number[], question: number[], options: CallOptions): Promise<Float32Array> {
    const mean = new Float32Array(text.length);
    const onLogits = (weights: Float32Array) =>
      mean.forEach((sum, at) => (mean[at] = sum + weights[at]! / question.length));
    await this.runner.score(
      Int32Array.from([...text, ...question]),
      { from: text.length, onLogits },
      options,
    );
    return mean;
  }
}
