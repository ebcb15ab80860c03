/** A model's tokenizer and chat template. */
import { join, resolve } from "node:path";
import { invalidArgument } from "../../base/arguments.js";
import { KernelError, messageOf } from "../../base/errors.js";
import { templateInput, type Message } from "./chat-input.js";
import { ChatTemplate } from "./chat-template.js";
import { FILES } from "../checkpoint/files.js";
import { isFile } from "../gguf/files.js";
import { LONG_RUN_OF_MARKS, Markers, SPLITTER } from "./markers.js";
import { encodeWithin } from "./prompt-limit.js";
import { byteLevelBytes, sentencePieceBytes } from "./token-bytes.js";
import { readTokenizerFiles, type TokenizerFiles } from "./tokenizer-config.js";
import { openLibrary, type Library } from "./tokenizer-library.js";

function checkLimit(limit: unknown): void {
  if (typeof limit !== "number") throw invalidArgument("limit", "a number of tokens", limit);
}

/** An int64 tensor gives its ids as BigInts. */
const isId = (id: unknown) => Number.isInteger(id) || typeof id === "bigint";

export class Tokenizer {
  /** @internal Undefined for a folder with no tokenizer. */
  static async read(folder: string): Promise<Tokenizer | undefined> {
    const files = await readTokenizerFiles(folder);
    try {
      return files && new Tokenizer(resolve(folder), files);
    } catch (cause) {
      throw new KernelError(
        "INVALID_FILE",
        `${isFile(folder) ? `The tokenizer in ${folder}` : join(folder, FILES.tokenizer)} cannot be used: ${messageOf(cause)}`,
        { cause },
      );
    }
  }

  readonly #library: Library;
  readonly #controlTokens: Map<number, string>;
  readonly #endOfTurn: string | undefined;
  readonly #template: ChatTemplate;
  readonly #markers: Markers;
  readonly #addedTokens: Map<number, string>;
  readonly #pieces = new Map<number, string | undefined>();
  readonly #isByteLevel: boolean;
  readonly #templateSources: readonly string[];

  private constructor(
    /** @internal Lets another thread read the same tokenizer. */
    readonly folder: string,
    { definition, config, specialTokens, templates }: TokenizerFiles,
  ) {
    this.#library = openLibrary(definition, config);
    // The library looks for added tokens both before and after it normalizes, but not after pre-tokenizing.
    const split = this.#library.pre_tokenizer ?? ((text: string) => [text]);
    this.#library.pre_tokenizer = (text, options) => split(text.replaceAll(SPLITTER, ""), options);
    const control = definition.added_tokens.filter(({ special }) => special);
    this.#controlTokens = new Map(control.map(({ id, content }) => [id, content]));
    this.#addedTokens = new Map(definition.added_tokens.map(({ id, content }) => [id, content]));
    this.#isByteLevel = "decoder" in definition && JSON.stringify(definition.decoder).includes('"ByteLevel"');
    this.#templateSources = [...templates.values()];
    this.#endOfTurn = specialTokens.get("eos_token");
    this.#template = new ChatTemplate(templates, specialTokens);
    this.#markers = new Markers(definition.added_tokens, [...templates.values(), ...specialTokens.values()]);
  }

  /** The token that ends a turn. */
  get endToken(): number | undefined {
    return this.#library.token_to_id(this.#endOfTurn ?? "");
  }

  get hasChatTemplate(): boolean {
    return this.#template.exists;
  }

  /**
   * The ids of a raw prompt, with any start token that the model expects. Control tokens may be spelt out.
   * More than `limit` of them is `PROMPT_TOO_LONG`.
   */
  encode(text: string, limit = Infinity): number[] {
    if (typeof text !== "string") throw invalidArgument("text", "a string", text);
    checkLimit(limit);
    return encodeWithin(limit, text, (part) => this.#ids(part, true));
  }

  /** Whether a token stands for text, unlike control tokens and the ids that pad a vocabulary. */
  isText(id: number): boolean {
    return !this.#controlTokens.has(id) && this.#library.id_to_token(id) !== undefined;
  }

  /** @internal The text that a token adds to the text before it. Undefined if it holds only part of a character. */
  pieceOf(id: number): string | undefined {
    if (this.#pieces.has(id)) return this.#pieces.get(id);
    const alone = this.decode([id]);
    // A text's first token may lose a leading space, so the token is decoded after itself.
    const piece = alone.includes("\ufffd") ? undefined : this.decode([id, id]).slice(alone.length);
    this.#pieces.set(id, piece);
    return piece;
  }

  /** @internal The control tokens' spellings, by id. */
  get controlTokens(): ReadonlyMap<number, string> {
    return this.#controlTokens;
  }

  /** @internal One more than the highest id. */
  get size(): number {
    return this.#library.model.vocab.length;
  }

  /** A token's bytes, which may be part of a character. A control token gives its spelling, and an unused id none. */
  bytesOf(id: number): Uint8Array {
    const added = this.#addedTokens.get(id);
    if (added !== undefined) return Buffer.from(added);
    return (this.#isByteLevel ? byteLevelBytes : sentencePieceBytes)(this.#library.id_to_token(id) ?? "");
  }

  /** @internal Whether a tag is one token, or appears in a chat template. */
  mentions(tag: string): boolean {
    return (
      this.#library.token_to_id(tag) !== undefined ||
      this.#templateSources.some((source) => source.includes(tag))
    );
  }

  /** @internal The ids of text that continues a prompt. Control tokens may be spelt out. */
  encodePiece(text: string): number[] {
    return this.#ids(text, false);
  }

  /** @internal The text of the prompt for the assistant's next turn. */
  renderChat(messages: readonly Message[], variables: Record<string, unknown>): string {
    return this.#template.render(templateInput(messages, variables)).value;
  }

  /** The text of these tokens, with control tokens left out. */
  decode(ids: Iterable<number | bigint>): string {
    const all = Symbol.iterator in Object(ids) ? [...ids] : undefined;
    if (!all?.every(isId)) throw invalidArgument("ids", "a list of token ids", ids);
    const kept = all.map(Number).filter((id) => this.isText(id));
    return kept.length === 0 ? "" : this.#library.decode(kept, { clean_up_tokenization_spaces: false });
  }

  /**
   * The prompt for the assistant's next turn. A control token or turn marker that is typed in a message stays text.
   * The first `stable` ids come before the generation prompt, so the next turn's prompt is likely to start with them.
   * More than `limit` ids is `PROMPT_TOO_LONG`.
   */
  encodeChat(
    messages: readonly Message[],
    variables: Record<string, unknown> = {},
    limit = Infinity,
  ): { ids: number[]; stable: number } {
    checkLimit(limit);
    const input = templateInput(messages, variables, limit);
    const render = () => this.#markers.defuse(this.#template.render(input));
    const encode = (text: string) => this.encodePiece(text);
    const whole = render();
    const ids = encodeWithin(limit, whole, encode);
    input.set("add_generation_prompt", false);
    const history = render();
    const opening = whole.startsWith(history) ? encode(whole.slice(history.length)).length : 0;
    return { ids, stable: ids.length - opening };
  }

  #ids(text: string, add_special_tokens: boolean): number[] {
    return this.#library.encode(text.replace(LONG_RUN_OF_MARKS, `$&${SPLITTER}`), { add_special_tokens }).ids;
  }
}
