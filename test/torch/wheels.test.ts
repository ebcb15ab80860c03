// Libraries that PyTorch's own projects built and published, fetched through the Hub client and run on the CPU.
import { machine } from "node:os";
import { crc32, deflateSync } from "node:zlib";
import { getKernel, Tensor } from "node-kernels";
import { afterEach, describe, expect, it, vi } from "vitest";
import { valuesOf } from "../support/expect.js";
import { evaluate, stubDriver } from "../support/process.js";
import { evaluateOnOldestSystem, runsOnOldestSystem } from "./oldest-system.js";
import { mappedTorchLibraries, publishWheelFiles } from "./wheels.js";

const VISION = ["torchvision/_C_stable.so"];
const IMAGES = ["torchvision/image_stable.so", "torchvision.libs/"];
const AUDIO = ["torchaudio/lib/libtorchaudio.so"];

async function publish(paths: string[], backend = "cpu") {
  const variant = `torch-stable-abi214-${backend}-${machine()}-linux`;
  await publishWheelFiles(variant, "torchvision-torchaudio", paths);
  // This library's `read_file` needs an ATen op that would bring in libtorch.
  if (paths === IMAGES) vi.stubEnv("NODE_KERNELS_LIBTORCH", "none");
}

async function load(paths: string[]) {
  await publish(paths);
  return (await getKernel("wheels/ops", { backend: "cpu", trustRemoteCode: true })).ops;
}

const cpu = (values, options = {}) => Tensor.from(values, { device: "cpu", ...options });
const counting = (...shape) =>
  cpu(
    Float32Array.from({ length: shape.reduce((a, b) => a * b) }, (_, i) => i),
    { shape },
  );

// The second box scores higher than the first and overlaps it by 81/119. The third overlaps neither.
const BOXES = [
  [0, 0, 10, 10],
  [1, 1, 11, 11],
  [20, 20, 30, 30],
];
const SCORES = [0.5, 0.6, 0.9];
const NMS_SCRIPT = (backend: string) => `
  const { ops } = await nk.getKernel("wheels/ops", { backend: "${backend}", trustRemoteCode: true });
  const [boxes, scores] = ${JSON.stringify([BOXES, SCORES])}.map((values) => nk.Tensor.from(values, { device: "cpu" }));
  const kept = [...(await ops.nms(boxes, scores, 0.5).toArray())].map(Number);
  return [kept, (await failure(() => ops.nms(scores, scores, 0.5))).message];`;
const NMS_RESULT = [[2, 1], expect.stringContaining("boxes should be a 2d tensor, got 1D")];

afterEach(() => expect(mappedTorchLibraries()).toEqual([]));

describe("torchvision's ops", () => {
  it("suppress overlapping boxes", async () => {
    const { nms } = await load(VISION);
    expect(await valuesOf(nms(cpu(BOXES), cpu(SCORES), 0.5))).toEqual([2n, 1n]);
    expect(await valuesOf(nms(cpu(BOXES), cpu(SCORES), 0.7))).toEqual([2n, 1n, 0n]);
  });

  it("pool a region", async () => {
    const { roi_align } = await load(VISION);
    // The image is 4y + x, so the mean of a bin is that formula at the bin's centre.
    const pooled = roi_align(counting(1, 1, 4, 4), cpu([[0, 0, 0, 2, 2]]), 1, 2, 2, 2, false);
    expect(await valuesOf(pooled)).toEqual([2.5, 3.5, 6.5, 7.5]);
  });

  it("convolve, which takes a matrix product from the addon", async () => {
    const { deform_conv2d } = await load(VISION);
    const zeros = (...shape) => Tensor.zeros(shape, { device: "cpu" });
    const [image, weight, offsets, mask] = [
      counting(1, 1, 3, 3),
      counting(1, 1, 2, 2),
      zeros(1, 8, 2, 2),
      zeros(1, 1),
    ];
    const result = deform_conv2d(image, weight, offsets, mask, cpu([100]), 1, 1, 0, 0, 1, 1, 1, 1, false);
    expect(await valuesOf(result)).toEqual([119, 125, 137, 143]);
  });

  it("decode a PNG with the libraries that lie beside them", async () => {
    const chunk = (type: string, data: number[] | Buffer) => {
      const body = Buffer.concat([Buffer.from(type), Buffer.from(data)]);
      const word = (value: number) => [24, 16, 8, 0].map((shift) => (value >>> shift) & 255);
      return [...word(data.length), ...body, ...word(crc32(body))];
    };
    const twoPixels = [
      ...Buffer.from("89504e470d0a1a0a", "hex"),
      ...chunk("IHDR", [0, 0, 0, 2, 0, 0, 0, 1, 8, 2, 0, 0, 0]),
      ...chunk("IDAT", deflateSync(Uint8Array.of(0, 10, 20, 30, 40, 50, 60))),
      ...chunk("IEND", []),
    ];
    const image = (await load(IMAGES)).decode_png(cpu(Uint8Array.from(twoPixels)), 0);
    expect([image.shape, await valuesOf(image)]).toEqual([
      [3, 1, 2],
      [10, 40, 20, 50, 30, 60],
    ]);
  });

  it("take CPU tensors in a CUDA variant", async () => {
    await publish(VISION, "cu130");
    expect(await evaluate(NMS_SCRIPT("cuda"), await stubDriver())).toEqual(NMS_RESULT);
  });

  it.runIf(runsOnOldestSystem)("run on the oldest supported glibc and libstdc++", async () => {
    await publish([...VISION, ...IMAGES, ...AUDIO]);
    expect(await evaluateOnOldestSystem(NMS_SCRIPT("cpu"))).toEqual(NMS_RESULT);
  });
});

describe("torchaudio's ops", () => {
  it("run a recursive filter", async () => {
    const { _lfilter_core_loop } = await load(AUDIO);
    // y[n] = x[n] + y[n - 1] / 2, after one element of padding.
    const output = cpu([[[0, 0, 0, 0, 0]]]);
    _lfilter_core_loop(cpu([[[8, 0, 0, 1]]]), cpu([[-0.5, 1]]), output);
    expect(await valuesOf(output)).toEqual([0, 8, 4, 2, 2]);
  });

  it("align a transcript", async () => {
    const { forced_align } = await load(AUDIO);
    const likeliest = [1, 1, 0, 2];
    const logits = cpu([likeliest.map((best) => [0, 1, 2].map((token) => (token === best ? -0.1 : -5)))]);
    const integers = (values) => cpu(values, { dtype: "int32" });
    const [path] = forced_align(logits, integers([[1, 2]]), integers([4]), integers([2]), 0);
    expect(await valuesOf(path)).toEqual(likeliest);
  });
});
