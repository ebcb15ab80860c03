/** Answers the requests for a language model, in any dialect. */
import type { Request, Response } from "express";
import pMap from "p-map";
import { KernelError } from "../base/errors.js";
import { answerChat } from "../llm/chat/answer.js";
import { lacksScorer } from "../llm/compress/compressor.js";
import { MAX_CONTEXTS } from "../llm/compress/options.js";
import type { GenerateOptions, Model } from "../llm/index.js";
import { apiErrorOf } from "./common/api-error.js";
import { Choice, usageOf, type EventSink } from "./common/choice.js";
import { ItemStore } from "./common/item-store.js";
import type { Job, ReplyContext } from "./common/request.js";
import { DIALECTS, type DialectPath } from "./dialects/index.js";
import { EventStream } from "./event-stream.js";
import { IntakeQueue } from "./intake-queue.js";
import { Admissions, bodyReader, bodyTooLarge, defaultMaxBody, type Limits } from "./limits.js";
import type { Metrics } from "./metrics.js";

/** The temperature of the OpenAI and Anthropic APIs, for a model that has none of its own. */
const API_TEMPERATURE = 1;

const NO_ITEMS = { items: new Map<string, string>(), size: 0 };

export class TextService {
  readonly admissions: Admissions;
  readonly maxLength: number;
  readonly #maxBody: number;
  readonly #readBody: ReturnType<typeof bodyReader>;
  readonly #intake: IntakeQueue;
  readonly #context: ReplyContext;

  constructor(
    readonly name: string,
    private readonly model: Model,
    limits: Limits,
    private readonly metrics: Metrics,
  ) {
    const { tokenizer, maxContext, vocabularySize } = model;
    if (!tokenizer) {
      const message = `${name} has no tokenizer.json, which serving text needs. Add the model's own.`;
      throw new KernelError("UNSUPPORTED_MODEL", message);
    }
    this.admissions = new Admissions(model.runner.sequences, limits.maxQueue);
    this.maxLength = maxContext;
    this.#maxBody = limits.maxBody ?? defaultMaxBody(maxContext * (model.compressor ? MAX_CONTEXTS : 1));
    this.#readBody = bodyReader(this.#maxBody);
    this.#intake = new IntakeQueue({ name, maxContext, vocabularySize, tokenizer });
    this.#context = { name, tokenizer, items: new ItemStore() };
  }

  start(): void {
    this.#intake.addThread();
  }

  close(): Promise<void> {
    return this.#intake.close();
  }

  async answer(path: DialectPath, request: Request, response: Response): Promise<void> {
    const onToken = this.metrics.timeFirstToken();
    const { job, signal } = await this.#takeIn(path, request, response);
    const reply = DIALECTS[path].reply(job, this.#context);
    if (!job.stream) return void response.json(reply.whole(await this.#generate(job, signal, onToken)));
    const stream = new EventStream(response, reply);
    try {
      stream.end({ type: "end", choices: await this.#generate(job, signal, onToken, stream) });
    } catch (error) {
      if (stream.hasStarted) stream.end({ type: "fail", error: apiErrorOf(error) });
      throw error;
    }
  }

  async countTokens(request: Request, response: Response): Promise<void> {
    const { job } = await this.#takeIn("/v1/messages", request, response, true);
    response.json({ input_tokens: job.prompts[0]!.ids.length });
  }

  async #takeIn(path: DialectPath, request: Request, response: Response, countsOnly = false) {
    const signal = this.admissions.admit(request, response);
    const body = await this.#readBody(request, response);
    const { items, size } = path === "/v1/responses" ? this.#context.items.namedIn(body) : NO_ITEMS;
    if (size > this.#maxBody) throw bodyTooLarge(this.#maxBody);
    const job = await this.#intake.takeIn({ path, body, items, countsOnly }, body.length + size, signal);
    return { job: job.compress && !countsOnly ? await this.#compress(job, signal) : job, signal };
  }

  /** Each prompt is compressed once, however many answers it gets. */
  async #compress(job: Job, signal: AbortSignal): Promise<Job> {
    const { compressor } = this.model;
    if (!compressor) throw lacksScorer();
    const prompts = [];
    for (const { long } of job.prompts)
      prompts.push(await compressor.shorten(long!, { ...job.options, signal }));
    return { ...job, prompts };
  }

  /** A request has no more answers under way than the model runs at once, so that other requests get their turn. */
  async #generate(job: Job, signal: AbortSignal, onToken: () => void, sink?: EventSink): Promise<Choice[]> {
    const { runner } = this.model;
    const { prompts, n = 1 } = job;
    const generateChoice = async (index: number) => {
      const prompt = Math.floor(index / n);
      const { ids, chat, droppedTokens } = prompts[prompt]!;
      const options = this.#optionsOf(job, index % n, signal);
      const generation = chat ? answerChat(runner, chat, options) : runner.generate(ids, options);
      const choice = new Choice(index, prompt, generation, sink, droppedTokens);
      await choice.read(onToken);
      return choice;
    };
    const choices = await pMap(Array(prompts.length * n).keys(), generateChoice, {
      concurrency: runner.sequences,
    });
    this.metrics.countTokens(usageOf(choices));
    return choices;
  }

  /** `draw` counts the answers to one prompt, which must not share a seed. */
  #optionsOf({ options, stopTokens, ignoreEos }: Job, draw: number, signal: AbortSignal): GenerateOptions {
    const { seed, temperature = this.model.runner.defaults.temperature ?? API_TEMPERATURE } = options;
    const ownStopTokens = ignoreEos ? [] : this.model.stopTokens;
    return {
      ...options,
      temperature,
      seed: seed === undefined ? undefined : (seed + draw) % Number.MAX_SAFE_INTEGER,
      stopTokens: stopTokens || ignoreEos ? [...ownStopTokens, ...(stopTokens ?? [])] : undefined,
      signal,
    };
  }
}
