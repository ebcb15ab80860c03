import { mkdirSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ERROR_CODES } from "../lib/base/errors.js";
import { freePort } from "../lib/cli/common/ranks.js";
import { writeRandomModel } from "../scripts/bench/support/random-model.js";
import { drawChart } from "../scripts/chart/draw.js";
import { readFigures } from "../scripts/chart/figures.js";
import { snapshot } from "./builder/helpers.js";
import { rankEnvironment } from "./distributed/ranks.js";
import { TINY } from "./embed/references.js";
import { tinyLlama, writeTokenizer } from "./llm/models.js";
import { hasGpu } from "./support/gpu.js";
import { scratchFolder, useHub } from "./support/hub/index.js";
import { projectRoot, runNode } from "./support/process.js";

const read = (path) => readFileSync(join(projectRoot, path), "utf8");
const pages = ["README.md", ...readdirSync(join(projectRoot, "docs")).map((name) => `docs/${name}`)];

// An example with no import is a fragment.
const examples = pages.flatMap((page) =>
  [...read(page).matchAll(/```[jt]s\n(import .*?)```/gs)].map(([, source], index) => ({
    page,
    index,
    source,
  })),
);

/** A user's project, with the package installed. */
async function projectWith(files: Record<string, string>) {
  const folder = await scratchFolder(files);
  mkdirSync(join(folder, "node_modules"));
  symlinkSync(projectRoot, join(folder, "node_modules/node-kernels"));
  return folder;
}

const writeTinyLlama = async () =>
  writeTokenizer(await writeRandomModel(await scratchFolder(), tinyLlama({ max_position_embeddings: 1024 })));

/** A tiny model with random weights stands in, on a Hub on loopback. */
async function publishModel(repo: string, folder: string) {
  const hub = await useHub();
  const files = Object.keys(snapshot(folder)).map((name) => [name, readFileSync(join(folder, name))]);
  hub.publish(repo, Object.fromEntries(files), { type: "model", branch: "main" });
}

test.for(examples)(
  "example $index of $page does what it says, or says that it needs a GPU",
  async ({ source }, { skip }) => {
    const [kernel] = /kernels-community\/[\w-]+/.exec(source) ?? [];
    skip(!!kernel && !process.env.LOCAL_KERNELS?.includes(`${kernel}=`), `${kernel} is not in LOCAL_KERNELS`);
    skip(!hasGpu && /compile\(/.test(source), "no NVIDIA GPU");
    const [, model] = /loadModel\("(.*?)"/.exec(source) ?? [];
    const [, embedder] = /loadEmbedder\("(.*?)"/.exec(source) ?? [];
    if (model) await publishModel(model, await writeTinyLlama());
    if (embedder) await publishModel(embedder, TINY);

    const joins = source.includes("joinGroup");
    const launcher =
      joins && hasGpu ? rankEnvironment(0, 1, await freePort()) : { RANK: "0", WORLD_SIZE: "1" };
    const { code, stdout, stderr } = await runNode(
      ["main.mjs"],
      launcher,
      await projectWith({ "main.mjs": source }),
    );
    if (!hasGpu && (joins || source.includes('"cuda"'))) return expect(stderr).toContain("NO_DEVICE");
    expect(code, stderr).toBe(0);
    const printed = [...source.matchAll(/console\.log.*\/\/ (.*)/g)].map(([, text]) => text).join("");
    if (model || embedder || joins) expect(stdout).not.toBe("");
    else expect(stdout.replace(/\(\d+\)|\s/g, "")).toBe(printed.replace(/\s/g, ""));
  },
);

test("every example is valid TypeScript", async () => {
  const files = examples.map(({ page, index, source }) => [`${page}.${index}.mts`, source]);
  const typeRoots = [join(projectRoot, "node_modules/@types")];
  const compilerOptions = {
    module: "nodenext",
    strict: true,
    noEmit: true,
    skipLibCheck: true,
    types: ["node"],
    typeRoots,
  };
  const folder = await projectWith({
    ...Object.fromEntries(files),
    "tsconfig.json": JSON.stringify({ compilerOptions }),
  });
  const tsc = join(projectRoot, "node_modules/typescript/bin/tsc");
  expect(await runNode([tsc], {}, folder)).toMatchObject({ code: 0, stdout: "" });
});

test("the chart has the tables' figures: `npm run chart` draws it again", () => {
  expect(read("docs/speed.svg")).toBe(drawChart(readFigures()));
});

test("each speed-up in the chart follows from the two figures beside it", () => {
  const valueOf = (text: string) => parseFloat(text.replaceAll(",", "")) ** (text.endsWith("/s") ? 1 : -1);
  for (const { label, ours, theirs, speedup } of readFigures().flatMap(({ figures }) => figures))
    expect(valueOf(ours) / valueOf(theirs) / speedup, label).toBeCloseTo(1, 1);
});

test("every error code is documented", () => {
  const codes = [...ERROR_CODES];
  const documented = [...read("docs/errors.md").matchAll(/`([A-Z_]+)`/g)].map(([, code]) => code);
  expect(documented.sort()).toEqual(codes.sort());
});
