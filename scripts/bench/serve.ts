// `npm run bench -- serve [--streams N] [--tokenizer SOURCE] [model]`: chats through the `openai` client and through
// `model.chat`, in turns, for one stream and for 64. With a tokenizer, the model is the name of a shape, and has random
// weights. With no model, tokens come by the clock at an H100's rates, and the server's own CPU time is measured too.
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { loadModel, type Model } from "node-kernels/llm";
import { defaultMaxBody } from "../../lib/serve/limits.js";
import { median, report, type Row } from "./harness.js";
import { chatFolderOfShape } from "./support/model-folders.js";
import { pacedModel } from "./support/paced-model.js";
import { forkServer, startServerProcess } from "./support/server-process.js";

const TOKENS = 200;
const ROUNDS = 5;
/** V8 compiles the request path over its first few hundred runs. */
const WARM_UP_REQUESTS = 256;

/** `rate` is the paced model's, in tokens a second over all streams. */
const CASES = [
  { streams: 1, rate: 3000, target: 0.95 },
  { streams: 64, rate: 36_000, target: 0.9 },
];

const { values, positionals } = parseArgs({
  options: { streams: { type: "string" }, tokenizer: { type: "string" } },
  allowPositionals: true,
});
const [name = process.env.NODE_KERNELS_TEST_MODEL] = positionals;
const source = name && values.tokenizer ? await chatFolderOfShape(name, values.tokenizer) : name;
const messages = [{ role: "user" as const, content: "Write a long story about a lighthouse keeper." }];
const sampling = { temperature: 1, seed: 1 };
/** The server and the library each hold a copy of the model, with a KV cache for this many tokens a stream. */
const MAX_CONTEXT = 4096;

type Server = Awaited<ReturnType<typeof forkServer>>;

/** Gives `onText` an answer of exactly `count` tokens, which reuses nothing. */
type Chat = (count: number, onText: (text: string) => void) => Promise<void>;

const inLibrary =
  (model: Model): Chat =>
  async (maxTokens, onText) => {
    const options = { ...sampling, maxTokens, stopTokens: [], cacheKey: crypto.randomUUID() };
    for await (const { text } of model.chat(messages, options)) onText(text);
  };

const overHttp =
  ({ client, model }: Server): Chat =>
  async (max_tokens, onText) => {
    const body = { ...sampling, model, messages, max_tokens, ignore_eos: true, user: crypto.randomUUID() };
    for await (const { choices } of await client.chat.completions.create({ ...body, stream: true }))
      onText(choices[0]?.delta.content ?? "");
  };

/** Runs `streams` chats at once, from their requests to the last token. */
async function time(chat: Chat, streams: number, tokens: number) {
  const texts = Array<string>(streams).fill("");
  let first = 0;
  const start = performance.now();
  await Promise.all(
    texts.map((_, index) =>
      chat(tokens, (piece) => {
        first ||= performance.now();
        texts[index] += piece;
      }),
    ),
  );
  return {
    text: texts[0],
    first: first - start,
    rate: (streams * tokens * 1000) / (performance.now() - start),
  };
}

/** The longest wait between two pieces of a stream, while the server takes in a prompt near its limit of bytes. */
async function longestPause(server: Server, maxContext: number): Promise<number> {
  const large = [{ role: "user" as const, content: "=".repeat(defaultMaxBody(maxContext) - 1000) }];
  let [last, longest] = [0, 0];
  let other: Promise<unknown> | undefined;
  await overHttp(server)(10 * TOKENS, () => {
    other ??= server.client.chat.completions.create({ model: server.model, messages: large, max_tokens: 1 });
    const now = performance.now();
    [last, longest] = [now, last && Math.max(longest, now - last)];
  });
  await other;
  return longest;
}

/** Microseconds of CPU for a request of one token, and for each further token. `usage` reads the process that works. */
async function cpuCosts(chat: Chat, streams: number, usage: () => Promise<NodeJS.CpuUsage>) {
  const spent = () => usage().then(({ user, system }) => user + system);
  const costOf = async (requests: number, tokens: number) => {
    const before = await spent();
    for (let sent = 0; sent < requests; sent += streams) await time(chat, streams, tokens);
    return ((await spent()) - before) / requests;
  };
  const request = await costOf(WARM_UP_REQUESTS, 1);
  return { request, token: ((await costOf(4 * streams, 5 * TOKENS)) - request) / (5 * TOKENS - 1) };
}

async function measure(
  model: Model,
  server: Server,
  { streams, target }: (typeof CASES)[number],
): Promise<Row[]> {
  const [ours, peer] = [overHttp(server), inLibrary(model)];
  for (const chat of [ours, peer])
    for (let sent = 0; sent < WARM_UP_REQUESTS; sent += streams) await time(chat, streams, 2);
  const rounds: Record<"ours" | "peer", Awaited<ReturnType<typeof time>>>[] = [];
  while (rounds.length < ROUNDS)
    rounds.push({ ours: await time(ours, streams, TOKENS), peer: await time(peer, streams, TOKENS) });
  // In a batch, rounding depends on which requests arrive together.
  if (streams === 1 && rounds.some(({ ours, peer }) => ours.text !== peer.text))
    throw new Error("The server's text differs from the library's.");

  const figures = (key: "first" | "rate") => ({
    ours: median(rounds.map(({ ours }) => ours[key])),
    peer: median(rounds.map(({ peer }) => peer[key])),
  });
  const rows: Row[] = [
    {
      work: `${streams} × ${TOKENS} tokens, from the request on`,
      ...figures("rate"),
      unit: "tok/s",
      isRate: true,
      speedup: target,
    },
    { work: "  First token", ...figures("first"), unit: "ms" },
  ];
  if (!source) {
    const serverUsage = async () => {
      server.child.send("usage");
      return (await once(server.child, "message"))[0] as NodeJS.CpuUsage;
    };
    const served = await cpuCosts(ours, streams, serverUsage);
    const direct = await cpuCosts(peer, streams, () => Promise.resolve(process.cpuUsage()));
    for (const key of ["request", "token"] as const)
      rows.push({ work: `  CPU time a ${key}`, ours: served[key], peer: direct[key], unit: "µs" });
  }
  if (streams === 1)
    rows.push({
      work: "  Longest pause while a large prompt is taken in",
      ours: await longestPause(server, model.maxContext),
      unit: "ms",
    });
  return rows;
}

for (const each of CASES.filter(({ streams }) => streams === Number(values.streams ?? streams))) {
  const { streams, rate } = each;
  const stepMs = (1000 * streams) / rate;
  const pacedServer = fileURLToPath(new URL("support/paced-server.ts", import.meta.url));
  const [model, server] = await Promise.all([
    source ? loadModel(source, { sequences: streams, maxContext: MAX_CONTEXT }) : pacedModel(streams, stepMs),
    source
      ? startServerProcess([source, "--sequences", `${streams}`, "--max-context", `${MAX_CONTEXT}`])
      : forkServer(pacedServer, [`${streams}`, `${stepMs}`], process.execArgv),
  ]);
  try {
    report("Without HTTP", await measure(model, server, each));
  } finally {
    model.dispose();
    await server.stop();
  }
}
