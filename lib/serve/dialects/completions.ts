/** OpenAI's `/v1/completions`, which continues raw prompts. */
import * as v from "valibot";
import type { Logprobs } from "../../llm/index.js";
import type { Choice } from "../common/choice.js";
import { fields, Flag, invalidField, only, parseBody } from "../common/fields.js";
import type { Dialect } from "../common/request.js";
import { samplingOf } from "../common/sampling.js";
import { textLogprobsWriter } from "./logprobs.js";
import * as openai from "./openai.js";

/** The API's default, on this endpoint only. */
const DEFAULT_MAX_TOKENS = 16;

const Prompt = v.union([v.string(), v.array(v.number())]);

const Body = fields({
  ...openai.COMMON,
  ...openai.COMPLETION,
  prompt: v.message(
    v.union([
      v.pipe(
        Prompt,
        v.transform((prompt) => [prompt]),
      ),
      v.array(Prompt),
    ]),
    "must be a string, a list of token ids, or a list of either",
  ),
  logprobs: openai.TopLogprobs,
  echo: v.optional(Flag),
  best_of: only(1),
  suffix: only(""),
});

export const completions: Dialect<{ withUsage?: boolean }> = {
  parse(bytes) {
    const body = parseBody(Body, bytes);
    const { prompt: prompts, n = 1, max_tokens: maxTokens = DEFAULT_MAX_TOKENS, stop, logprobs, echo } = body;
    if (prompts.length * n > openai.MAX_CHOICES)
      throw invalidField(
        "prompt",
        `asks for ${prompts.length * n} answers with "n", but a request may have ${openai.MAX_CHOICES}`,
      );
    const promptLogprobs = echo ? logprobs : undefined;
    return {
      ...samplingOf(body, { maxTokens, stop, logprobs, promptLogprobs, cacheKey: openai.ownerOf(body) }),
      model: body.model,
      input: { prompts, echo },
      n,
      stream: body.stream,
      extra: { withUsage: body.stream_options?.include_usage },
    };
  },

  reply({ prompts, options, extra }, { name, tokenizer }) {
    const writers: ReturnType<typeof textLogprobsWriter>[] = [];
    /** The next piece of a choice. Its first piece starts with the prompt, if that is echoed. */
    const pieceOf = (choice: Choice, text: string, entries: readonly Logprobs[]) => {
      const { ids, echo } = prompts[choice.prompt]!;
      const echoes = echo !== undefined && !writers[choice.index];
      const write = (writers[choice.index] ??= textLogprobsWriter(tokenizer));
      if (echoes) text = echo + text;
      if (options.logprobs === undefined) return { text, logprobs: null };
      return {
        text,
        logprobs: write(echoes ? [{ id: ids[0]! }, ...choice.promptLogprobs!, ...entries] : entries),
      };
    };
    const format: openai.CompletionFormat = {
      idPrefix: "cmpl",
      object: "text_completion",
      chunkObject: "text_completion",
      whole: (choice) => pieceOf(choice, choice.textOf("text"), choice.logprobs),
      chunk: (event) =>
        "logprobs" in event
          ? pieceOf(event.choice, event.type === "grow" ? event.text : "", event.logprobs)
          : undefined,
    };
    return openai.completionReply(format, name, extra.withUsage);
  },
};
