import { createInterface } from "node:readline";
import type { Command } from "commander";
import { KernelError } from "../../base/errors.js";
import { splitOptions } from "../../llm/chat/options.js";
import type { Message } from "../../llm/index.js";
import { showAnswer } from "../common/answer.js";
import {
  addAnswerFlags,
  addLoadFlags,
  loadModelAsFlagged,
  MODEL_ARGUMENT,
  openingOf,
  type AnswerFlags,
} from "../common/model-options.js";
import type { OutputFlags } from "../common/output.js";
import { pipedText } from "../common/stdin.js";

const HELP =
  "End a line with \\ to go on in the next. /clear starts afresh, Ctrl+C stops an answer, and Ctrl+D leaves.";

async function chat(source: string, flags: OutputFlags & AnswerFlags): Promise<void> {
  using model = await loadModelAsFlagged(source, flags);
  if (!model.tokenizer?.hasChatTemplate) {
    const message = `${source} has no chat template. Choose an instruction-tuned model, or use the command generate.`;
    throw new KernelError("UNSUPPORTED_MODEL", message);
  }
  const [promptOptions, options] = splitOptions(flags);
  const isTyped = process.stdin.isTTY;
  let history: Message[] = openingOf(flags);
  let answering: AbortController | undefined;

  /** An answer that is stopped, or a message that does not fit, leaves the conversation as it was. */
  const respond = async (content: string) => {
    const messages = [...history, { role: "user", content }];
    answering = new AbortController();
    try {
      const answer = model.chat(messages, { ...promptOptions, ...options, signal: answering.signal });
      const result = await showAnswer(answer, flags);
      if (flags.json) console.log(JSON.stringify(result));
      history = [...messages, answer.summary!.message];
    } catch (error) {
      const code = isTyped && error instanceof KernelError && error.code;
      if (code === "ABORTED") console.error("\nStopped. This turn is left out of the conversation.");
      else if (code === "PROMPT_TOO_LONG")
        console.error("The context is full. Type /clear, or start with a larger --max-context.");
      else throw error;
    } finally {
      answering = undefined;
    }
  };

  const lines = createInterface({
    input: isTyped ? process.stdin : pipedText(),
    output: isTyped ? process.stderr : undefined,
    crlfDelay: Infinity,
  });
  let isOpen = true;
  lines
    .on("close", () => (isOpen = false))
    .on("SIGINT", () => (answering ? answering.abort() : lines.close()));
  if (isTyped) console.error(HELP);
  lines.prompt();
  let draft = "";
  try {
    for await (const line of lines) {
      if (line.endsWith("\\")) {
        draft += `${line.slice(0, -1)}\n`;
        continue;
      }
      const content = (draft + line).trim();
      draft = "";
      if (content === "/clear") history = openingOf(flags);
      else if (content) await respond(content);
      if (isOpen) lines.prompt();
    }
    // Piped text may end in a backslash, as a Windows folder does. On a terminal, leaving discards the draft.
    if (draft && !isTyped) await respond(`${draft.slice(0, -1)}\\`.trim());
  } finally {
    lines.close();
    process.stdin.destroy();
  }
}

export default (command: Command) =>
  addAnswerFlags(addLoadFlags(command))
    .description("talk with a language model")
    .argument("<model>", MODEL_ARGUMENT)
    .option("--json", "print each answer as a line of JSON")
    .action(chat);
