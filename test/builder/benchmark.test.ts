import { join } from "node:path";
import { expect, test } from "vitest";
import { describeEachDevice } from "../support/gpu.js";
import { scratchFolder } from "../support/hub/index.js";
import { cli, fail, readJson, succeed } from "./helpers.js";

describeEachDevice("benchmark", (device) => {
  const command = ["benchmark", "builtin:add-one", "--backend", device, "--iterations", "5"];

  test.each([[["float32:8x16"]], [["--declared", "float32:8x16", "x=float32:8x16"]]])(
    "times %j",
    async (args) => {
      const { op, bytes, call, gpu } = await succeed(".", [...command, ...args]);
      expect({ op, bytes }).toEqual({ op: "add_one", bytes: 2 * 8 * 16 * 4 });
      expect(call.min).toBeGreaterThan(0);
      expect(gpu?.min > 0).toBe(device !== "cpu");
    },
  );

  test("saves the result that it prints, over an older file", async () => {
    const folder = await scratchFolder({ "the result.json": "older".repeat(1000) });
    const result = await succeed(folder, [...command, "float32:8", "--output", "the result.json"]);
    expect(readJson(folder, "the result.json")).toEqual(result);
  });

  test("still prints a table that cannot be saved, and under --json only the error", async () => {
    const args = [...command, "float32:8", "--output", join("no", "folder.json")];
    const folder = await scratchFolder();
    expect(await cli(folder, args)).toMatchObject({ code: 1, stdout: expect.stringContaining("a call") });
    expect(await fail(folder, args)).toMatchObject({ code: "IO_ERROR" });
  });

  test("says what is wrong with an op or an argument", async () => {
    const [op, text, dtype] = await Promise.all(
      [["--op", "add_two"], ["8x16"], ["bool:4"]].map((args) => fail(".", [...command, ...args])),
    );
    expect(op.message).toMatch(/no op "add_two".*add_one/);
    expect(text.message).toMatch(/neither a tensor/);
    expect(dtype.code).toBe("DTYPE_MISMATCH");
  });
});
