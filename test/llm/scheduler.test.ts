import { expect, test } from "vitest";
import { Model } from "../../lib/llm/model.js";
import { Tokenizer } from "../../lib/llm/text/tokenizer.js";
import { collect, useFolders, writeTokenizer } from "./models.js";
import { replying, scripted } from "./scripted-executor.js";

const tokenizer = await Tokenizer.read(writeTokenizer(useFolders()()));

test("answers chats side by side", async () => {
  const { runner } = scripted(replying("Hello there"), { tokenizer });
  const model = new Model(runner);
  const options = { templateVariables: { opening: "" }, logprobs: 2, temperature: 0.7, topP: 0.9 };
  const answers = ["Hi", "Hey"].map((content) => collect(model.chat([{ role: "user", content }], options)));
  for (const answer of await Promise.all(answers))
    expect(answer).toMatchObject({ text: "Hello there", reason: "stop" });
});
