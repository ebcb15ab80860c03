/** A model's tokenizer and chat template. */
import { join, resolve } from "node:path";
import { Template } from "@huggingface/jinja";
import * as v from "valibot";
import { invalidArgument, isPlainObject } from "../arguments.js";
import { KernelError, messageOf } from "../errors.js";
import { FILES, readJson, readOptional } from "./files.js";
import { encodeWithin, promptTooLong } from "./prompt-limit.js";
import { openLibrary, type Library } from "./tokenizer-library.js";

export interface Message {
  role: string;
  /** Text, or whatever else the template takes. */
  content?: unknown;
  [field: string]: unknown;
}

const SpecialSchema = v.nullish(
  v.union([
    v.string(),
    v.pipe(
      v.object({ content: v.string() }),
      v.transform(({ content }) => content),
    ),
  ]),
);
const ConfigSchema = v.looseObject({
  bos_token: SpecialSchema,
  eos_token: SpecialSchema,
  chat_template: v.nullish(
    v.union([v.string(), v.array(v.object({ name: v.string(), template: v.string() }))]),
  ),
});
const DefinitionSchema = v.looseObject({
  added_tokens: v.array(
    v.looseObject({ id: v.number(), content: v.string(), special: v.optional(v.boolean()) }),
  ),
});

/** Put inside a control token's spelling to keep it plain text, and taken out once control tokens are found. */
const SPLITTER = `\ufdd0${crypto.randomUUID()}\ufdd0`;

/** Normalizing sorts each run of combining marks in quadratic time, so runs far longer than any script's are cut. */
const LONG_RUN_OF_MARKS = /\p{M}{128}/gu;

export class Tokenizer {
  /** @internal Undefined for a folder with no tokenizer. */
  static async read(folder: string): Promise<Tokenizer | undefined> {
    const definition = await readJson(folder, FILES.tokenizer, DefinitionSchema);
    if (!definition) return undefined;
    const config = (await readJson(folder, FILES.tokenizerConfig, ConfigSchema)) ?? {};
    const file = await readOptional(folder, FILES.template);
    const listed = config.chat_template;
    const inConfig = Array.isArray(listed) ? listed.find(({ name }) => name === "default")?.template : listed;
    try {
      return new Tokenizer(
        resolve(folder),
        definition,
        config,
        (file ? new TextDecoder().decode(file) : inConfig) ?? undefined,
      );
    } catch (cause) {
      throw new KernelError(
        "INVALID_FILE",
        `${join(folder, FILES.tokenizer)} cannot be used: ${messageOf(cause)}`,
        { cause },
      );
    }
  }

  readonly #library: Library;
  readonly #controlTokens: Map<number, string>;
  readonly #variables: { bos_token: string; eos_token: string };
  readonly #templateSource: string | undefined;
  #template: Template | undefined;

  private constructor(
    /** @internal Where another thread can read its own. */
    readonly folder: string,
    definition: v.InferOutput<typeof DefinitionSchema>,
    config: v.InferOutput<typeof ConfigSchema>,
    template: string | undefined,
  ) {
    this.#library = openLibrary(definition, config);
    // The library looks for control tokens both before and after it normalizes, but not after this step.
    const split = this.#library.pre_tokenizer ?? ((text: string) => [text]);
    this.#library.pre_tokenizer = (text, options) => split(text.replaceAll(SPLITTER, ""), options);
    const control = definition.added_tokens.filter(({ special }) => special);
    this.#controlTokens = new Map(control.map(({ id, content }) => [id, content]));
    this.#variables = { bos_token: config.bos_token ?? "", eos_token: config.eos_token ?? "" };
    // As Jinja does.
    this.#templateSource = template?.replaceAll("\r\n", "\n");
  }

  /** The token that ends a turn. */
  get endToken(): number | undefined {
    return this.#library.token_to_id(this.#variables.eos_token);
  }

  get hasChatTemplate(): boolean {
    return this.#templateSource !== undefined;
  }

  /**
   * The ids of a raw prompt, with any start token that the model expects. Control tokens may be spelt out.
   * More than `limit` of them is `PROMPT_TOO_LONG`.
   */
  encode(text: string, limit = Infinity): number[] {
    if (typeof text !== "string") throw invalidArgument("text", "a string", text);
    return encodeWithin(limit, text, (part) => this.#ids(part, true));
  }

  /** Whether a token stands for text, unlike control tokens and the ids that pad a vocabulary. */
  isText(id: number): boolean {
    return !this.#controlTokens.has(id) && this.#library.id_to_token(id) !== undefined;
  }

  /** @internal The control tokens' spellings, by id. */
  get controlTokens(): ReadonlyMap<number, string> {
    return this.#controlTokens;
  }

  /** The text of those tokens that stand for any. */
  decode(ids: Iterable<number>): string {
    const kept = [...ids].filter((id) => this.isText(id));
    return kept.length === 0 ? "" : this.#library.decode(kept, { clean_up_tokenization_spaces: false });
  }

  /**
   * The prompt for the assistant's next turn. `stable` of its ids come before the opening of that turn, which
   * templates may spell differently once it is history. Nothing in a message is taken for a control token.
   * More than `limit` ids is `PROMPT_TOO_LONG`.
   */
  encodeChat(
    messages: readonly Message[],
    variables: Record<string, unknown> = {},
    limit = Infinity,
  ): { ids: number[]; stable: number } {
    if (
      !Array.isArray(messages) ||
      messages.length === 0 ||
      !messages.every((message) => isPlainObject(message) && typeof message.role === "string")
    ) {
      throw invalidArgument("messages", "a list of one or more { role, content }", messages);
    }
    if (messages.length > limit) throw promptTooLong(`${messages.length} messages`, limit);
    const given = this.#asPlainText({ ...variables, messages }) as object;
    const whole = this.#render({ add_generation_prompt: true, ...given });
    const encode = (text: string) => this.#ids(text, false);
    const ids = encodeWithin(limit, whole, encode);
    const history = this.#render({ ...given, add_generation_prompt: false });
    const opening = whole.startsWith(history) ? encode(whole.slice(history.length)).length : 0;
    return { ids, stable: ids.length - opening };
  }

  #ids(text: string, add_special_tokens: boolean): number[] {
    return this.#library.encode(text.replace(LONG_RUN_OF_MARKS, `$&${SPLITTER}`), { add_special_tokens }).ids;
  }

  #render(variables: object): string {
    if (this.#templateSource === undefined) {
      throw new KernelError(
        "UNSUPPORTED_MODEL",
        "This model has no chat template. Give `generate` the prompt as text.",
      );
    }
    try {
      return (this.#template ??= new Template(this.#templateSource)).render({
        ...this.#variables,
        ...variables,
      });
    } catch (cause) {
      throw new KernelError(
        "INVALID_ARGUMENT",
        `The chat template failed on these messages: ${messageOf(cause)}`,
        { cause },
      );
    }
  }

  #asPlainText(value: unknown): unknown {
    if (Array.isArray(value)) return value.map((item) => this.#asPlainText(item));
    if (isPlainObject(value)) {
      return Object.fromEntries(
        Object.entries(value).map((entry) => this.#asPlainText(entry) as [string, unknown]),
      );
    }
    if (typeof value !== "string") return value;
    let text = value;
    for (const spelling of this.#controlTokens.values()) {
      const [first = ""] = spelling;
      if (text.includes(spelling))
        text = text.split(spelling).join(first + SPLITTER + spelling.slice(first.length));
    }
    return text;
  }
}
