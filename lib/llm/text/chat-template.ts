/** Renders a chat as `apply_chat_template` does in `transformers`. */
import { KernelError, messageOf } from "../../base/errors.js";
import { compileTemplate, type Template } from "./jinja/template.js";
import { Text } from "./jinja/text.js";
import type { Value } from "./jinja/values.js";

export class ChatTemplate {
  readonly #compiled = new Map<string, Template>();
  readonly #defaults: [string, Value][];

  constructor(
    /** By name. A chat with tools uses "tool_use" if there is one, and any other uses "default". */
    private readonly sources: ReadonlyMap<string, string>,
    /** Such as `bos_token`. */
    specialTokens: ReadonlyMap<string, string>,
  ) {
    this.#defaults = [
      ...[...specialTokens].map(([name, token]): [string, Value] => [name, Text.of(token)]),
      ["tools", null],
      ["documents", null],
      ["add_generation_prompt", true],
    ];
  }

  get exists(): boolean {
    return this.sources.has("default");
  }

  render(input: Iterable<readonly [string, Value]>): Text {
    const variables = new Map([...this.#defaults, ...input]);
    const template = this.#template(
      variables.get("tools") !== null && this.sources.has("tool_use") ? "tool_use" : "default",
    );
    try {
      return template(variables);
    } catch (cause) {
      throw new KernelError(
        "INVALID_ARGUMENT",
        `The chat template failed on these messages: ${messageOf(cause)}`,
        { cause },
      );
    }
  }

  #template(name: string): Template {
    const unusable = (problem: string, cause?: unknown) =>
      new KernelError("UNSUPPORTED_MODEL", `${problem}. Give \`generate\` the prompt as text.`, { cause });
    const source = this.sources.get(name);
    if (source === undefined) throw unusable("This model has no chat template");
    try {
      if (!this.#compiled.has(name)) this.#compiled.set(name, compileTemplate(source));
    } catch (cause) {
      throw unusable(`This model's chat template cannot be parsed: ${messageOf(cause)}`, cause);
    }
    return this.#compiled.get(name)!;
  }
}
