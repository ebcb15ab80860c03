// Scripted models with real chat templates, over a small vocabulary whose tokens cut across tags and characters.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { answerChat } from "../../lib/llm/chat/answer.js";
import { splitOptions } from "../../lib/llm/chat/options.js";
import { prepareChat } from "../../lib/llm/chat/prepare.js";
import { Tokenizer } from "../../lib/llm/text/tokenizer.js";
import { END, writeTokenizer } from "./models.js";
import { scripted } from "./scripted-executor.js";

const PIECES = [
  ...[
    '{"',
    '":',
    '": "',
    '", "',
    '"}',
    '"}}',
    '"]',
    '":"',
    '""',
    '"a',
    ' "',
    '",',
    'a"',
    'bc",',
    "{}",
    "[]",
    "}\n",
  ],
  ...[
    "\n\n",
    ">\n",
    "</",
    "\n</",
    ">{",
    '>{"',
    "\\n",
    '\\"',
    "\\\\",
    "\\u00",
    "é",
    "😀",
    "12",
    "0.",
    "e9",
    "true",
  ],
  ...[
    "null",
    "ab",
    "</parameter>",
    "</function>",
    " the",
    "information",
    '"information',
    'information"',
    "\n\n{",
  ],
];
/** As in the real vocabularies, Qwen's tags are ordinary added tokens, and Mistral's are control tokens. */
const TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"];
const CONTROL = [
  ...[
    "<|im_start|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|start_header_id|>",
    "<|python_tag|>",
    "[INST]",
    "[/INST]",
  ],
  ...["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[THINK]", "[/THINK]"],
];

/** It has those tags that the template mentions. Only a model can write the longer `PIECES`: no merge leads to them. */
export function tokenizerWith(folder: string, chat_template: string) {
  const file = join(writeTokenizer(folder, { chat_template, bos_token: "<|start|>" }), "tokenizer.json");
  const definition = JSON.parse(readFileSync(file, "utf8"));
  const spellings = Object.keys(definition.model.vocab).sort(
    (a, b) => definition.model.vocab[a] - definition.model.vocab[b],
  );
  let id = END + 1;
  for (const piece of PIECES)
    definition.model.vocab[Array.from(Buffer.from(piece), (byte) => spellings[byte]).join("")] = id++;
  for (const content of [...TAGS, ...CONTROL].filter((tag) => chat_template.includes(tag)))
    definition.added_tokens.push({
      id: id++,
      content,
      special: CONTROL.includes(content),
      normalized: false,
    });
  writeFileSync(file, JSON.stringify(definition));
  return Tokenizer.read(folder);
}

export const publishedTemplate = (packages: string, name: string) =>
  readFileSync(join(packages, "trl/chat_templates", `${name}.jinja`), "utf8");

export const spell = (tokenizer, ids: number[]) =>
  String(Buffer.concat(ids.map((id) => tokenizer.bytesOf(id))));

export const user = (content: string) => ({ role: "user", content });

/** A model that gives `model(answerSoFar)` as its next choices. The prepared chat is cloned, as the server's is. */
export function start(tokenizer, model, options = {}, messages = [user("Hi")]) {
  const [forPrompt, forSampling] = splitOptions({ maxTokens: 2000, speculate: false, ...options });
  const prepared = structuredClone(prepareChat(tokenizer, messages, forPrompt));
  const settings = { tokenizer, vocabularySize: tokenizer.size + 40, maxContext: 20_000, sequences: 1 };
  const { runner } = scripted((tokens) => model(tokens.slice(prepared.ids.length)), settings);
  return answerChat(runner, prepared, forSampling);
}

/** Runs a chat, and joins its events without the help of the summary. */
export async function chat(...args: Parameters<typeof start>) {
  const generation = start(...args);
  const answer = { text: "", reasoning: "", calls: [], events: [] };
  for await (const event of generation) {
    answer.events.push(event);
    answer.text += event.text;
    answer.reasoning += event.reasoning ?? "";
    const { toolCall } = event;
    if (toolCall)
      (answer.calls[toolCall.index] ??= { name: toolCall.name, arguments: "" }).arguments +=
        toolCall.arguments;
  }
  return { ...answer, ...generation.summary };
}

/** A model that writes these tokens, or this text as the tokenizer cuts it. */
export function saying(tokenizer, reply: string | number[]) {
  const ids = typeof reply === "string" ? tokenizer.encodePiece(reply) : reply;
  return (answer: number[]) => ids[answer.length] ?? END;
}

/** A model that knows nothing: sampling picks among what the grammar allows. It likes to close things, so that it ends. */
export function babbling(tokenizer, eagerness = 3) {
  const logits = Float32Array.from({ length: tokenizer.size + 40 }, (_, id) => {
    const text = spell(tokenizer, [id]);
    if (id === END || /^(["\]}@]|<\/\w+>)/.test(text)) return eagerness;
    return id > END ? 1.5 : 0;
  });
  return () => logits;
}
