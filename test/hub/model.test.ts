import { readFileSync } from "node:fs";
import { mkdir, rm, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { describe, expect, test } from "vitest";
import { downloadModel, type DownloadPlan } from "../../lib/hub/model.js";
import { findModel } from "../../lib/llm/find-model.js";
import { tinyLlama } from "../llm/models.js";
import { faults, useHub } from "../support/hub/index.js";
import { captureWarnings, fails, goOffline } from "./helpers.js";

const MODEL = "maker/model";

/** As `loadModel` does, this reads one file to learn the names of the others. */
const plan: DownloadPlan = function* ({ folder }) {
  yield ["config.json"];
  yield [readFileSync(join(folder, "config.json"), "utf8")];
};
const commitOf = async (options = {}) => basename(await downloadModel(MODEL, plan, options));

/** The first commit is cached, and the Hub has a second. */
async function hubWithUpdate() {
  const hub = await useHub();
  const publish = (weights: string) =>
    hub.publish(
      MODEL,
      { "config.json": weights, [weights]: `the ${weights}` },
      { type: "model", branch: "main" },
    );
  const old = publish("old.safetensors");
  await commitOf();
  return { hub, old, newer: publish("new.safetensors"), folder: join(hub.cache, "models--maker--model") };
}

describe("the old snapshot still loads offline", () => {
  test("after an update is aborted during the weights", async () => {
    const { hub, old, newer, folder } = await hubWithUpdate();
    const controller = new AbortController();
    hub.inject(/storage/, (...args) => (controller.abort(), faults.hang(...args)), 1);
    await fails(commitOf({ signal: controller.signal }), "ABORTED");
    expect(readFileSync(join(folder, "refs/main"), "utf8")).toBe(old);
    expect(readFileSync(join(folder, "snapshots", newer, "config.json"), "utf8")).toBe("new.safetensors");
    goOffline();
    expect(await commitOf()).toBe(old);
  });

  test("after the caller refuses the new config", async () => {
    const { old } = await hubWithUpdate();
    const refusal = new RangeError("too large");
    const refusing = downloadModel(MODEL, function* () {
      yield ["config.json"];
      throw refusal;
    });
    await expect(refusing).rejects.toBe(refusal);
    goOffline();
    expect(await commitOf()).toBe(old);
  });

  test("after Python moves the ref to a commit that it fetched one file of", async () => {
    const { old, newer, folder } = await hubWithUpdate();
    await mkdir(join(folder, "snapshots", newer));
    await writeFile(join(folder, "refs/main"), newer);
    goOffline();
    expect(await commitOf()).toBe(old);
  });
});

test("loadModel finds the old files offline after an update is aborted during the weights", async () => {
  const hub = await useHub();
  const publish = (weights: string) =>
    hub.publish(
      MODEL,
      { "config.json": JSON.stringify(tinyLlama()), "model.safetensors": weights },
      { type: "model", branch: "main" },
    );
  const find = (signal?: AbortSignal) => findModel(MODEL, { signal }, async () => undefined);
  publish("old");
  const old = await find();
  publish("new");
  const controller = new AbortController();
  hub.inject(/storage/, (...args) => (controller.abort(), faults.hang(...args)));
  await fails(find(controller.signal), "ABORTED");
  goOffline();
  expect(await find()).toMatchObject({ spec: old.spec, tokenizerPath: old.tokenizerPath });
});

test("a complete update moves the ref", async () => {
  const { newer, folder } = await hubWithUpdate();
  expect(await commitOf()).toBe(newer);
  await rm(join(folder, "node-kernels"), { recursive: true });
  goOffline();
  expect(await commitOf()).toBe(newer);
});

test("if the new weights cannot be had, the whole old snapshot is used", async () => {
  const { hub, old } = await hubWithUpdate();
  const warnings = captureWarnings();
  hub.inject(/storage/, faults.status(503));
  expect(await commitOf()).toBe(old);
  expect(warnings).toEqual([expect.stringContaining("cached copy")]);
});
