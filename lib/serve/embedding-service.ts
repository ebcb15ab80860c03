/** Answers OpenAI's `/v1/embeddings`. */
import { setImmediate } from "node:timers/promises";
import type { Request, Response } from "express";
import * as v from "valibot";
import { KernelError } from "../base/errors.js";
import type { Embedder } from "../llm/index.js";
import { encodeWithin } from "../llm/text/prompt-limit.js";
import { ApiError, checkName } from "./common/api-error.js";
import { fields, Ignored, oneOf, only, parseBody, stringOr, Text } from "./common/fields.js";
import { Admissions, bodyReader, DEFAULT_EMBEDDING_BODY, type Limits } from "./limits.js";
import type { Metrics } from "./metrics.js";

export interface ServedEmbedder {
  name: string;
  model: Embedder;
  /** Whether a text that is too long is cut off. By default it is refused, as OpenAI does. */
  truncate?: boolean;
}

/** OpenAI's limit, up to which clients fill a request. */
const MAX_TEXTS = 2048;
/** After this many texts are counted, or vectors written, other requests get a turn on the event loop. */
const TEXTS_PER_TURN = 16;

const Texts = v.pipe(
  // Clients that send token ids have made them with OpenAI's tokenizer, not this model's.
  v.array(v.string("must be text, not token ids"), "must be a string, or a list of strings"),
  v.nonEmpty("must not be empty"),
  v.maxLength(MAX_TEXTS, `must have at most ${MAX_TEXTS} texts`),
);

const bodyFor = ({ dimension }: Embedder) =>
  fields({
    model: Text,
    input: stringOr(Text, Texts),
    encoding_format: v.optional(oneOf("float", "base64")),
    dimensions: only(dimension),
    user: Ignored,
  });

export class EmbeddingService {
  readonly name: string;
  readonly maxLength: number;
  readonly admissions: Admissions;
  readonly #Body: ReturnType<typeof bodyFor>;
  readonly #readBody: ReturnType<typeof bodyReader>;

  constructor(
    private readonly served: ServedEmbedder,
    limits: Limits,
    private readonly metrics: Metrics,
  ) {
    this.name = served.name;
    this.maxLength = served.model.maxLength;
    this.admissions = new Admissions(1, limits.maxQueue);
    this.#Body = bodyFor(served.model);
    this.#readBody = bodyReader(limits.maxBody ?? DEFAULT_EMBEDDING_BODY);
  }

  async answer(request: Request, response: Response): Promise<void> {
    const signal = this.admissions.admit(request, response);
    const body = parseBody(this.#Body, await this.#readBody(request, response));
    checkName([this.name], body.model);
    const texts = [body.input].flat();
    let tokens = 0;
    await inTurns(texts, (text, index) => (tokens += this.#countTokens(text, index)));
    const vectors = await this.served.model.embed(texts, { signal });
    this.metrics.countTokens({ embedded: tokens });

    const entries: string[] = [];
    await inTurns(vectors, (vector, index) => {
      const embedding =
        body.encoding_format === "base64" ? Buffer.from(vector.buffer).toString("base64") : [...vector];
      entries.push(JSON.stringify({ object: "embedding", index, embedding }));
    });
    const head = JSON.stringify({
      object: "list",
      model: this.name,
      usage: { prompt_tokens: tokens, total_tokens: tokens },
    });
    response.type("json").end(`${head.slice(0, -1)},"data":[${entries.join()}]}`);
  }

  #countTokens(text: string, index: number): number {
    const { model, truncate } = this.served;
    try {
      return encodeWithin(this.maxLength, text, (part) => model.tokenize(part)).length;
    } catch (error) {
      if (!(error instanceof KernelError && error.code === "PROMPT_TOO_LONG")) throw error;
      if (truncate) return this.maxLength;
      const message = `Text ${index} of "input" is over this model's limit of ${this.maxLength} tokens. Split it, or start the server with --truncate-inputs.`;
      throw new ApiError(400, "context_length_exceeded", message, "input");
    }
  }
}

async function inTurns<Item>(
  items: readonly Item[],
  visit: (item: Item, index: number) => void,
): Promise<void> {
  for (const [index, item] of items.entries()) {
    if (index % TEXTS_PER_TURN === TEXTS_PER_TURN - 1) await setImmediate();
    visit(item, index);
  }
}
