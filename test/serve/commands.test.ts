// The commands that run a language model, on the CPU, with a tiny model of random weights.
import { spawnSync } from "node:child_process";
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

function run(command: string, input: string | Buffer, ...flags: string[]) {
  const args = ["dist/cli/main.js", command, folder, "--device", "cpu", "--max-tokens", "12", ...flags];
  return spawnSync(process.execPath, args, { cwd: projectRoot, input, encoding: "utf8" });
}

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
  [Buffer.from("é", "latin1"), /not UTF-8/],
])("generate refuses %j on stdin", (input, message) => {
  expect(run("generate", input)).toMatchObject({ status: 2, stderr: expect.stringMatching(message) });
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
