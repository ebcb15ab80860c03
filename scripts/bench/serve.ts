// `npm run bench -- serve [folder]`: one chat through the `openai` client and through `model.chat`, in turns.
import { loadModel } from "node-kernels/llm";
import pMap from "p-map";
import { defaultMaxBody } from "../../lib/serve/limits.js";
import { median, report, requireGpu, type Row } from "./harness.js";
import { startServerProcess } from "./support/server-process.js";

const TOKENS = 256;
const ROUNDS = 7;
const CLIENTS = 64;
const CROWD_TOKENS = 32;
const TARGET = 0.95;
const SEED = 1;

const folder = process.argv[2] ?? process.env.NODE_KERNELS_TEST_MODEL;
if (!folder) {
  console.error("Give a chat model's folder, as an argument or in NODE_KERNELS_TEST_MODEL.");
  process.exit(2);
}
requireGpu();

const messages = [{ role: "user" as const, content: "Write a long story about a lighthouse keeper." }];
using model = await loadModel(folder);
const server = await startServerProcess(folder);

/** Gives `onText` an answer of exactly `count` tokens, which reuses nothing. */
type Chat = (count: number, onText: (text: string) => void) => Promise<void>;

const inLibrary: Chat = async (maxTokens, onText) => {
  model.reset();
  for await (const { text } of model.chat(messages, {
    maxTokens,
    temperature: 1,
    seed: SEED,
    stopTokens: [],
  }))
    onText(text);
};

const overHttp: Chat = async (max_tokens, onText) => {
  const body = {
    model: server.model,
    messages,
    max_tokens,
    seed: SEED,
    ignore_eos: true,
    user: crypto.randomUUID(),
  };
  for await (const { choices } of await server.client.chat.completions.create({ ...body, stream: true })) {
    onText(choices[0]?.delta.content ?? "");
  }
};

async function time(chat: Chat) {
  let [text, first] = ["", 0];
  const start = performance.now();
  await chat(TOKENS, (piece) => {
    first ||= performance.now();
    text += piece;
  });
  const end = performance.now();
  return {
    text,
    first: first - start,
    streaming: ((TOKENS - 1) * 1000) / (end - first),
    whole: (TOKENS * 1000) / (end - start),
  };
}

async function crowdRate(chat: Chat): Promise<number> {
  const start = performance.now();
  await pMap(Array(CLIENTS).keys(), () => chat(CROWD_TOKENS, () => undefined));
  return (CLIENTS * CROWD_TOKENS * 1000) / (performance.now() - start);
}

/** The longest wait between two pieces of a stream, while the server takes in a prompt near its limit of bytes. */
async function longestPause(): Promise<number> {
  const large = [{ role: "user" as const, content: "=".repeat(defaultMaxBody(model.maxContext) - 1000) }];
  let [last, longest] = [0, 0];
  let other: Promise<unknown> | undefined;
  await overHttp(8 * TOKENS, () => {
    other ??= server.client.chat.completions.create({ model: server.model, messages: large, max_tokens: 1 });
    const now = performance.now();
    [last, longest] = [now, last && Math.max(longest, now - last)];
  });
  await other;
  return longest;
}

try {
  // Also warms both up.
  await crowdRate(overHttp);
  await crowdRate(inLibrary);
  const crowd = { ours: await crowdRate(overHttp), peer: await crowdRate(inLibrary) };
  const rounds: Record<"ours" | "peer", Awaited<ReturnType<typeof time>>>[] = [];
  while (rounds.length < ROUNDS) rounds.push({ ours: await time(overHttp), peer: await time(inLibrary) });
  if (rounds.some(({ ours, peer }) => ours.text !== peer.text))
    throw new Error("The server's text differs from the library's.");

  const figures = (key: "first" | "streaming" | "whole") => ({
    ours: median(rounds.map(({ ours }) => ours[key])),
    peer: median(rounds.map(({ peer }) => peer[key])),
  });
  const rate = { unit: "tok/s", isRate: true };
  const rows: Row[] = [
    {
      work: `Streaming ${TOKENS} tokens, after the first`,
      ...figures("streaming"),
      ...rate,
      speedup: TARGET,
    },
    { work: "The same, from the request on", ...figures("whole"), ...rate, speedup: TARGET },
    { work: "First token", ...figures("first"), unit: "ms" },
    { work: `${CLIENTS} clients at once, ${CROWD_TOKENS} tokens each`, ...crowd, ...rate },
    { work: "Longest pause while a large prompt is taken in", ours: await longestPause(), unit: "ms" },
  ];
  report("Without HTTP", rows);
} finally {
  await server.stop();
}
