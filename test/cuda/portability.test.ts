import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { prebuildRoot } from "../../lib/runtime/native/prebuilds.js";
import { projectRoot } from "../support/process.js";

test("the core addon makes no external buffers, which Electron forbids", () => {
  const name = readdirSync(prebuildRoot()).find((file) => file.endsWith(".node"));
  const imports = readFileSync(join(prebuildRoot(), name), "latin1").match(/\bnapi_create_\w+/g);
  expect(imports).toContain("napi_create_external");
  expect(imports.filter((symbol) => /external_\w*buffer/.test(symbol))).toEqual([]);
});

test("in the binding, only the files of binding/os include the operating system's headers", () => {
  const folder = join(projectRoot, "binding");
  const portable = /^([a-z_]+|napi\.h|node_api\.h|cuda\.h|dlpack\/.*|tvm\/.*)$/;
  const others = readdirSync(folder, { recursive: true, encoding: "utf8" })
    .filter((file) => /\.(cc|h)$/.test(file) && !/^os\/.*\.cc$/.test(file))
    .flatMap((file) => [...readFileSync(join(folder, file), "utf8").matchAll(/^#include <(.*)>/gm)])
    .map(([, header]) => header);
  expect(others).toContain("napi.h");
  expect(others.filter((header) => !portable.test(header))).toEqual([]);
});
