import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { hasGpu } from "./support/gpu.js";
import { runNode } from "./support/process.js";

const read = (path) => readFileSync(new URL(`../${path}`, import.meta.url), "utf8");

// The examples that say what they print.
const examples = ["README.md", "docs/tensors.md", "docs/kernels.md"].flatMap((page) =>
  [...read(page).matchAll(/```js\n(.*?)```/gs)]
    .map(([, source], index) => ({
      page,
      index,
      source,
      printed: /console\.log.*\/\/ (\w+Array \[.*\])/.exec(source)?.[1],
    }))
    .filter(({ printed }) => printed),
);

test.for(examples)("example $index of $page prints what it says", async ({ source, printed }, { skip }) => {
  skip(!hasGpu && source.includes('"cuda"'), "no NVIDIA GPU");
  const { stdout, stderr } = await runNode(["--input-type=module", "--eval", source]);
  expect(stdout.replace(/\(\d+\)|\s/g, ""), stderr).toBe(printed.replace(/\s/g, ""));
});

test("every error code is documented", () => {
  const codes = [...read("lib/errors.ts").matchAll(/\| "(\w+)"/g)].map(([, code]) => code);
  const documented = [...read("docs/errors.md").matchAll(/`([A-Z_]+)`/g)].map(([, code]) => code);
  expect(documented.sort()).toEqual(codes.sort());
});
