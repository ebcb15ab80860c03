import type { Command } from "commander";
import { GENERATE_RULES as RULES, type GenerateOptions } from "../../llm/sampling/options.js";
import type { LoadOptions } from "../../llm/spec/load-options.js";
import { addLoadFlags, checkFlag, numberBy } from "../common/model-options.js";
import { type OutputFlags, printResult, withTransferProgress } from "../common/output.js";

interface Flags extends OutputFlags, GenerateOptions, LoadOptions {
  raw?: boolean;
  system?: string;
}

async function generate(source: string, prompt: string, flags: Flags): Promise<void> {
  const { json, raw, system, maxContext, device, revision, ...options } = flags;
  const { loadModel } = await import("../../llm/index.js");
  using model = await withTransferProgress((onProgress) =>
    loadModel(source, { maxContext, device, revision, onProgress }),
  );
  const messages = [
    ...(system === undefined ? [] : [{ role: "system", content: system }]),
    { role: "user", content: prompt },
  ];
  const isChat = system !== undefined || (!raw && model.tokenizer?.hasChatTemplate);
  const answer = isChat ? model.chat(messages, options) : model.generate(prompt, options);

  let text = "";
  for await (const token of answer) {
    text += token.text;
    if (!json) process.stdout.write(token.text);
  }
  const summary = answer.summary!;
  const tokensPerSecond =
    summary.generateMs > 0 ? ((summary.generatedTokens - 1) * 1000) / summary.generateMs : 0;
  printResult(flags, { text, ...summary, tokensPerSecond }, "");
  if (json) return;
  const cutOff = { stop: "", length: ", cut off by --max-tokens", context: ", cut off by a full context" }[
    summary.reason
  ];
  console.error(
    `${summary.promptTokens} prompt tokens in ${summary.promptMs.toFixed(1)} ms; ` +
      `${summary.generatedTokens} generated at ${tokensPerSecond.toFixed(0)} tok/s${cutOff}`,
  );
}

export default (command: Command) =>
  addLoadFlags(command)
    .description("run a language model on a prompt")
    .argument("<model>", "a Hub repo as owner/name, or a folder")
    .argument("<prompt>", "the user's message")
    .option("--system <text>", "a system message")
    .addOption(
      command
        .createOption("--raw", "continue the prompt as it stands, with no chat template")
        .conflicts("system"),
    )
    .option("--max-tokens <count>", "the most tokens to generate", numberBy(RULES.maxTokens), 1024)
    .option("--temperature <number>", "0 takes the likeliest token", numberBy(RULES.temperature))
    .option("--top-k <count>", "draw from this many of the likeliest tokens", numberBy(RULES.topK))
    .option(
      "--top-p <share>",
      "draw from the likeliest tokens that have this much probability",
      numberBy(RULES.topP),
    )
    .option(
      "--repetition-penalty <factor>",
      "above 1, discourages tokens that have come before",
      numberBy(RULES.repetitionPenalty),
    )
    .option("--seed <integer>", "makes sampling repeatable", numberBy(RULES.seed))
    .option("--stop <text>", "end before this text; may be repeated", (text, earlier: string[] = []) => [
      ...earlier,
      checkFlag(RULES.stop, text),
    ])
    .option("--no-speculate", "turn off speculative decoding")
    .action(generate);
