import { text as readText } from "node:stream/consumers";
import type { Command } from "commander";
import { KernelError } from "../../base/errors.js";
import { splitOptions } from "../../llm/chat/options.js";
import { showAnswer } from "../common/answer.js";
import {
  addAnswerFlags,
  addLoadFlags,
  loadModelAsFlagged,
  MODEL_ARGUMENT,
  openingOf,
  type AnswerFlags,
} from "../common/model-options.js";
import { type OutputFlags, printResult } from "../common/output.js";
import { pipedText } from "../common/stdin.js";

interface Flags extends OutputFlags, AnswerFlags {
  raw?: boolean;
}

async function readPrompt(): Promise<string> {
  const piped = process.stdin.isTTY ? "" : await readText(pipedText());
  // A line that is piped in ends in a newline that is no part of the message. The shell's $(…) drops it too.
  const text = piped.replaceAll("\r\n", "\n").replace(/\n$/, "");
  if (!text)
    throw new KernelError(
      "INVALID_ARGUMENT",
      "There is no prompt. Give it as an argument, or pipe it to stdin.",
    );
  return text;
}

async function generate(source: string, given: string | undefined, flags: Flags): Promise<void> {
  const prompt = given ?? (await readPrompt());
  using model = await loadModelAsFlagged(source, flags);
  const [promptOptions, options] = splitOptions(flags);
  const needsChat = flags.system !== undefined || Object.keys(promptOptions).length > 0;
  const answer =
    needsChat || (!flags.raw && model.tokenizer?.hasChatTemplate)
      ? model.chat([...openingOf(flags), { role: "user", content: prompt }], { ...promptOptions, ...options })
      : model.generate(prompt, options);
  const result = await showAnswer(answer, flags);
  if (flags.json) printResult(flags, result, []);
}

export default (command: Command) =>
  addAnswerFlags(addLoadFlags(command), 1024)
    .description("run a language model on a prompt")
    .argument("<model>", MODEL_ARGUMENT)
    .argument("[prompt]", "the user's message (default: all of stdin)")
    .addOption(
      command
        .createOption("--raw", "continue the prompt as it stands, with no chat template")
        .conflicts(["system", "reasoningEffort", "thinkingBudget"]),
    )
    .action(generate);
