// Reasoning, with the chat templates of real models and scripted answers.
import { describe, expect, test } from "vitest";
import { prepareChat } from "../../lib/llm/chat/prepare.js";
import { ensurePackages } from "../../lib/toolchain/packages.js";
import { chat, publishedTemplate, saying, spell, tokenizerWith, user } from "./chat-models.js";
import { END, useFolders } from "./models.js";

const packages = await ensurePackages("chat-templates");
const folder = useFolders();
const open = (name: string) => tokenizerWith(folder(), publishedTemplate(packages, name));
const promptOf = (tokenizer, options, messages = [user("Hi")]) =>
  spell(tokenizer, prepareChat(tokenizer, messages, options).ids);

describe.each([
  ["qwen3", "<think>\n", "\n</think>\n\n"],
  ["qwen3_5_think", "", "\n</think>\n\n"],
  ["deepseek_r1_distill", "", "</think>"],
  ["mistral_medium_3_5", "[THINK]", "[/THINK]"],
])("with the template of %s", async (name, opening, closing) => {
  const tokenizer = await open(name);
  /** Reasons for ever unless it is stopped, and then answers "1". */
  const brooding = (answer: number[]) => {
    const text = spell(tokenizer, answer);
    if (text.includes(closing.trim())) return text.endsWith("1") ? END : 49;
    return tokenizer.encodePiece(opening)[answer.length] ?? 97;
  };

  test("reasoning comes apart from the answer, and is counted", async () => {
    const reasoned = `${opening}a < b\n\n😀${closing.trimEnd()}`;
    for (const encode of [(text) => tokenizer.encodePiece(text), (text) => [...Buffer.from(text)]]) {
      const answer = await chat(tokenizer, saying(tokenizer, encode(`${reasoned}\n\nYes </think>\n`)));
      expect(answer).toMatchObject({
        reasoning: "a < b\n\n😀",
        text: "Yes </think>\n",
        reasoningTokens: encode(reasoned).length,
      });
      expect(answer.message).toEqual({
        role: "assistant",
        content: answer.text,
        reasoning_content: answer.reasoning,
      });
      expect(answer.events).toHaveLength(answer.generatedTokens);
    }
  });

  test("a budget closes it, also before a schema", async () => {
    for (const schema of [undefined, { type: "integer" }]) {
      const answer = await chat(tokenizer, brooding, { thinkingBudget: 20, schema });
      expect(answer).toMatchObject({
        reasoning: expect.stringMatching(/^a{19,20}$/),
        text: "1",
        reason: "stop",
      });
    }
  });

  test("the effort none turns it off, and a low one limits it", async () => {
    const obedient = /<\/think>\s*$/.test(promptOf(tokenizer, { reasoningEffort: "none" }));
    const model = obedient ? saying(tokenizer, "1") : brooding;
    expect(await chat(tokenizer, model, { reasoningEffort: "none" })).toMatchObject({
      reasoning: "",
      text: "1",
    });
    expect((await chat(tokenizer, brooding, { reasoningEffort: "minimal" })).reasoning).toMatch(
      /^a{255,256}$/,
    );
  });

  test("a schema leaves it free, but the answer cannot end in it", async () => {
    const options = { schema: { type: "string", maxLength: 9 }, maxTokens: 60 };
    const reply = `${opening}"no JSON, and over the limit"${closing}"ab"`;
    expect(await chat(tokenizer, saying(tokenizer, reply), options)).toMatchObject({
      text: '"ab"',
      reason: "stop",
    });
    expect((await chat(tokenizer, saying(tokenizer, `${opening}hm`), options)).reason).toBe("length");
  });
});

test("reasoning is taken back in a tool loop", async () => {
  const tokenizer = await open("qwen3");
  const tools = [{ name: "now" }];
  const reply =
    '<think>\nI need a clock.\n</think>\n\n<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call>';
  const { message } = await chat(tokenizer, saying(tokenizer, reply), { tools });
  const next = promptOf(tokenizer, { tools }, [user("Hi"), message, { role: "tool", content: "Noon" }]);
  expect(next).toContain(promptOf(tokenizer, { tools }) + reply);
});

test("an effort reaches a template that takes one, as the nearest that it knows", async () => {
  const [mistral, qwen] = await Promise.all(["mistral_medium_3_5", "qwen3_5_nothink"].map(open));
  expect(promptOf(mistral, { reasoningEffort: "low" })).toContain('"reasoning_effort": "high"');
  expect(promptOf(qwen, {})).toMatch(/<\/think>\n\n$/);
  for (const options of [{ reasoningEffort: "high" }, { thinkingBudget: 5 }])
    expect(promptOf(qwen, options)).toMatch(/<think>\n$/);
});

test("a model that does not reason ignores the options, and keeps its text", async () => {
  const tokenizer = await open("smollm2");
  const text = " <think>a</think>";
  const answer = await chat(tokenizer, saying(tokenizer, text), {
    reasoningEffort: "low",
    thinkingBudget: 0,
  });
  expect(answer).toMatchObject({ text, reasoningTokens: 0 });
});

test("text that was held back comes out when a stop string ends the answer", async () => {
  const tokenizer = await open("qwen3");
  const answer = await chat(tokenizer, saying(tokenizer, "<thin air"), { stop: " " });
  expect(answer).toMatchObject({ text: "<thin", stopString: " " });
});
