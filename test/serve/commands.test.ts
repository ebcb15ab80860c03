// The commands that run a language model, on the CPU, with a tiny model of random weights.
import { spawnSync, type SpawnSyncOptions } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync } from "node:fs";
import { createServer } from "node:net";
import { loadModel } from "node-kernels/llm";
import { expect, onTestFinished, test } from "vitest";
import { writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { startServerProcess } from "../../scripts/bench/support/server-process.js";
import { collect, tinyLlama, useFolders, writeTokenizer } from "../llm/models.js";
import { projectRoot } from "../support/process.js";

const folder = writeTokenizer(
  await writeRandomModel(useFolders()(), tinyLlama({ max_position_embeddings: 256 })),
);
const library = await loadModel(folder, { device: "cpu" });
const user = (content: string) => ({ role: "user", content });

const cli = (args: string[], options: SpawnSyncOptions = {}) =>
  spawnSync(process.execPath, ["dist/cli/main.js", ...args], {
    ...options,
    cwd: projectRoot,
    encoding: "utf8",
  });

const run = (command: string, input: string | Buffer, ...flags: string[]) =>
  cli([command, folder, "--device", "cpu", "--max-tokens", "12", ...flags], { input });

test("generate reads a prompt from stdin as Windows saves it, and samples as the library does", async () => {
  const flags =
    "--seed 1 --min-p 0.01 --presence-penalty 1 --frequency-penalty -0.5 --logit-bias 97=4 --logit-bias 98=4";
  const options = {
    seed: 1,
    minP: 0.01,
    presencePenalty: 1,
    frequencyPenalty: -0.5,
    logitBias: { 97: 4, 98: 4 },
  };
  const { text, promptTokens } = await collect(
    library.chat([user("Twö\nlines")], { ...options, maxTokens: 12 }),
  );
  const { stdout, stderr } = run("generate", "\ufeffTwö\r\nlines\r\n", ...flags.split(" "));
  expect([stdout, stderr]).toEqual([`${text}\n`, expect.stringContaining(`${promptTokens} prompt tokens`)]);
});

test.each([
  ["", /no prompt/],
  ["\r\n", /no prompt/],
  [Buffer.from("é", "latin1"), /not UTF-8/],
])("generate refuses %j on stdin", (input, message) => {
  expect(run("generate", input)).toMatchObject({ status: 2, stderr: expect.stringMatching(message) });
});

test.runIf(process.platform === "linux").for([
  ["an endless stdin", ["generate", folder], "/dev/zero", 0, /^error: .*PROMPT_TOO_LONG\]\n$/],
  ["a full disk", ["--version"], "/dev/full", 1, /^error: Cannot write to stdout.*IO_ERROR\]\n$/],
] as const)("%s ends a command with a message", ([, args, device, stream, message]) => {
  const file = openSync(device, "r+");
  onTestFinished(() => closeSync(file));
  const result = cli([...args], { stdio: ["pipe", "pipe", "pipe"].with(stream, file) });
  expect(result).toMatchObject({ status: 1, stderr: expect.stringMatching(message) });
});

test("a bad flag is reported as JSON under --json", () => {
  const { status, stdout } = run("generate", "Hi", "--top-k", "many", "--json");
  const error = { code: "INVALID_ARGUMENT", message: expect.stringContaining("--top-k") };
  expect([status, JSON.parse(stdout)]).toEqual([2, { error }]);
});

test("serve finds that its port is in use before it looks for the model", async () => {
  const other = createServer().listen(0, "127.0.0.1");
  onTestFinished(() => void other.close());
  await once(other, "listening");
  expect(cli(["serve", "./missing", "--port", String(other.address().port)]).stderr).toContain("EADDRINUSE");
});

test.each(["latin1", "utf16le"])("chat refuses %s on stdin", (encoding) => {
  const result = run("chat", Buffer.from("Café\nMore\n", encoding));
  expect(result).toMatchObject({ status: 2, stdout: "", stderr: expect.stringMatching(/not UTF-8/) });
});

test("chat answers piped text that ends in a backslash", async () => {
  const { text, promptTokens } = await collect(library.chat([user("Open\nC:\\")], { maxTokens: 12 }));
  expect(JSON.parse(run("chat", "Open\\\nC:\\\n", "--json").stdout)).toMatchObject({ text, promptTokens });
});

test("chat keeps the conversation until /clear", async () => {
  const system = { role: "system", content: "Be brief." };
  const answer = (...messages) => collect(library.chat([system, ...messages], { maxTokens: 12 }));
  const first = await answer(user("One\ntwo"));
  const expected = [
    first,
    await answer(user("One\ntwo"), first.message, user("More")),
    await answer(user("New")),
  ];
  const { status, stdout } = run(
    "chat",
    "One\\\ntwo\n\nMore\r\n/clear\nNew",
    "--system",
    "Be brief.",
    "--json",
  );
  expect(status).toBe(0);
  expect(
    stdout
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line)),
  ).toMatchObject(expected.map(({ text, promptTokens }) => ({ text, promptTokens })));
});

test("serve sizes itself, and says what it chose", async () => {
  using sized = await loadModel(folder, { device: "cpu", sequences: "auto" });
  const { started, stop } = await startServerProcess([folder, "--device", "cpu"]);
  onTestFinished(stop);
  expect(started).toMatchObject({ device: "cpu", maxContext: 256, sequences: sized.runner.sequences });
  expect(started.cacheTokens).toBe(256 * started.sequences);
  expect(started.sequences).toBeGreaterThan(1);
});
