/** Shows a language model's answer as it comes. */
import type { ChatGeneration, Generation, Summary } from "../../llm/index.js";
import { printable, type OutputFlags } from "./output.js";

const CUT_OFF = { stop: "", length: ", cut off by --max-tokens", context: ", cut off by a full context" };

/** A pipe or a file gets a model's text exactly, and a terminal gets it without control codes. */
const show = (stream: NodeJS.WriteStream, text: string) =>
  stream.write(stream.isTTY ? printable(text) : text);

/** Writes the text to stdout and any reasoning to stderr, unless the flags ask for JSON. Gives what `--json` prints. */
export async function showAnswer(answer: Generation | ChatGeneration, { json }: OutputFlags) {
  let [text, reasoning] = ["", ""];
  for await (const token of answer) {
    const thought = ("reasoning" in token && token.reasoning) || "";
    if (thought && !json) show(process.stderr, thought);
    if (reasoning && !text && token.text && !json) process.stderr.write("\n\n");
    if (token.text && !json) show(process.stdout, token.text);
    reasoning += thought;
    text += token.text;
  }
  const summary: Summary = answer.summary!;
  const { promptTokens, promptMs, generatedTokens, generateMs, reason } = summary;
  const tokensPerSecond = generateMs > 0 ? ((generatedTokens - 1) * 1000) / generateMs : 0;
  if (!json) {
    process.stdout.write("\n");
    console.error(
      `${promptTokens} prompt tokens in ${promptMs.toFixed(1)} ms; ` +
        `${generatedTokens} generated at ${tokensPerSecond.toFixed(0)} tok/s${CUT_OFF[reason]}`,
    );
  }
  return { text, reasoning: reasoning || undefined, ...summary, tokensPerSecond };
}
