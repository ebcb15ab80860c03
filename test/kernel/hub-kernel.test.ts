import { readFile } from "node:fs/promises";
import { getKernel, getKernelVariants, hasKernel, Tensor } from "node-kernels";
import { describe, expect, test } from "vitest";
import { detectHost } from "../../lib/loaders/detect-host.js";
import { addOneVariant } from "../support/add-one-variant.js";
import { expectFailure, expectSameBytes } from "../support/expect.js";
import { describeEachDevice, describeGpu } from "../support/gpu.js";
import { useHub } from "../support/hub/index.js";
import { buildFixture } from "../support/native.js";
import { evaluate, stubDriver } from "../support/process.js";

const REPO = "kernels-community/add-one";

async function addOneBinary(device) {
  return readFile(
    await buildFixture(`test/fixtures/add_one/add_one.${device === "cpu" ? "cpu.cc" : "cu"}`, {
      tvmFfi: true,
    }),
  );
}

async function publish(device, binary?) {
  const hub = await useHub();
  return {
    hub,
    commit: hub.publish(REPO, addOneVariant(detectHost(device), binary ?? (await addOneBinary(device)))),
  };
}

describeEachDevice("a kernel from the Hub", (device) => {
  test("gives exactly x + 1 on a random 1024×1024 tensor, then loads again with no request", async () => {
    const { hub, commit } = await publish(device);
    const x = Tensor.randn([1024, 1024], { device });
    const y = await getKernel(REPO, { backend: device }).run(x);
    expectSameBytes(
      await y.toArray(),
      (await x.toArray()).map((value) => value + 1),
    );

    hub.takeRequests();
    expect(await getKernel(REPO, { backend: device })).toMatchObject({
      version: 1,
      revision: commit,
      metadata: { name: "demo" },
    });
    const again = (options) =>
      `return [...await (await nk.getKernel("${REPO}", { backend: "${device}", ${options} }).run(nk.Tensor.from([1], { device: "${device}" }))).toArray()];`;
    expect(await evaluate(again(`revision: "${commit}"`))).toEqual([2]);
    expect(await evaluate(again(""), { HF_HUB_OFFLINE: "1" })).toEqual([2]);
    expect(hub.takeRequests()).toEqual([]);
  });
});

describeGpu("a build for one device", () => {
  test.each([
    ["cpu", "cuda"],
    ["cuda", "cpu"],
  ])("for %s refuses tensors on %s", async (backend, device) => {
    await publish(backend);
    await expectFailure(
      getKernel(REPO, { backend }).run(Tensor.zeros([4], { device })),
      "DEVICE_MISMATCH",
      /backend/,
    );
  });
});

describe("a binary that cannot load", () => {
  test("is refused when it is cut short or no library", async () => {
    const binary = await addOneBinary("cpu");
    for (const bytes of [binary.subarray(0, binary.length >> 1), Buffer.from("not a library")]) {
      await publish("cpu", bytes);
      await expect(getKernel(REPO, { backend: "cpu" })).rejects.toMatchObject({
        name: "KernelError",
        message: expect.stringContaining("_demo.so"),
      });
    }
  });

  test("has the library that it lacks named", async () => {
    const absent = await buildFixture("test/fixtures/dlpack/addon.c", {
      name: "libabsent.so",
      flags: ["-Wl,-soname,libabsent.so.7"],
    });
    const library = await buildFixture("test/fixtures/add_one/add_one.cpu.cc", {
      tvmFfi: true,
      flags: ["-Wl,--no-as-needed", absent],
    });
    await publish("cpu", await readFile(library));
    await expectFailure(getKernel(REPO, { backend: "cpu" }), "LOAD_FAILED", /libabsent\.so\.7/);
  });
});

test("a build for other GPUs is refused before its binary is fetched", async () => {
  const hub = await useHub();
  const host = { ...detectHost("cpu"), cuda: { driver: [13, 0], capability: [9, 0] } };
  hub.publish(REPO, addOneVariant(host, await addOneBinary("cpu"), { archs: ["8.0", "9.0a"] }));
  const [has, error, second] = await evaluate(
    `return [await nk.hasKernel("${REPO}"), await failure(() => nk.getKernel("${REPO}")), await nk.hasKernel("${REPO}", { backend: "cuda:1" })];`,
    await stubDriver({ STUB_CUDA_GPUS: "10.0,9.0" }),
  );
  expect([has, second]).toEqual([false, true]);
  expect(error).toMatchObject({
    code: "NO_VARIANT",
    message: expect.stringMatching(/9\.0a.*10\.0|10\.0.*9\.0a/s),
  });
  expect(hub.takeRequests().filter((request) => /\.so|storage/.test(request))).toEqual([]);
  expect(await hasKernel(REPO, { backend: "cpu" })).toBe(false);
  expect(await getKernelVariants(REPO, { backend: "cpu" })).toMatchObject([
    { accepted: false, reason: expect.any(String) },
  ]);

  const misplaced = await evaluate(
    `return failure(() => nk.getKernel("${REPO}", { backend: "cuda:1" }).run(nk.Tensor.empty([1], { device: "cuda:0" })));`,
    await stubDriver({ STUB_CUDA_GPUS: "10.0,9.0" }),
  );
  expect(misplaced).toMatchObject({
    code: "DEVICE_MISMATCH",
    message: expect.stringContaining("cannot run on cuda:0"),
  });
});
