import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import fc from "fast-check";
import { emptyCache, KernelError, loadSafetensors, memoryStats, saveSafetensors, Tensor } from "node-kernels";
import { expect, test } from "vitest";
import { DTYPES } from "../../lib/tensor/dtype.js";
import { expectFailure, expectSameBytes, range, valuesOf } from "../support/expect.js";
import { describeEachDevice } from "../support/gpu.js";
import { scratchFolder } from "../support/hub/index.js";

function encode(header, data = Buffer.alloc(8)) {
  const json = Buffer.from(typeof header === "string" ? header : JSON.stringify(header));
  return Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(json.length)).buffer), json, data]);
}

const stored = async (bytes) => join(await scratchFolder({ "w.safetensors": bytes }), "w.safetensors");
const pair = { dtype: "F32", shape: [2], data_offsets: [0, 8] };

describeEachDevice("safetensors", (device) => {
  test("every dtype, shape and name makes the round trip", async () => {
    const tensors = Object.fromEntries([
      ...[...DTYPES.keys()].map((dtype) => [dtype, Tensor.from([1, 0, 1], { dtype, device })]),
      ['é "quoted"', Tensor.from(range(6), { shape: [2, 3], device }).transpose()],
      ["__proto__", Tensor.from(2n ** 62n + 1n, { device })],
      ["empty", Tensor.zeros([0, 3], { device })],
      ["large", Tensor.randn([9_000_001], { device })],
    ]);
    const path = join(await scratchFolder(), "w.safetensors");
    await saveSafetensors(path, tensors, { metadata: { format: "pt" } });
    const loaded = await loadSafetensors(path, { device });
    expect(Object.keys(loaded).sort()).toEqual(Object.keys(tensors).sort());
    for (const [name, tensor] of Object.entries(tensors)) {
      expect(String(loaded[name])).toBe(String(tensor));
      expectSameBytes(await loaded[name].toArray(), await tensor.toArray());
    }
    expect(Object.keys(await loadSafetensors(path, { filter: (name) => name === "bool" }))).toEqual(["bool"]);
  });

  test("reads a file with an unpadded header and unaligned data", async () => {
    const data = Buffer.concat([Buffer.of(9), Buffer.from(Float32Array.of(1.5, -2).buffer)]);
    const header = {
      b: { ...pair, data_offsets: [1, 9] },
      a: { dtype: "U8", shape: [], data_offsets: [0, 1] },
    };
    const { a, b } = await loadSafetensors(await stored(encode(header, data)), { device });
    expect([await valuesOf(a), await valuesOf(b)]).toEqual([[9], [1.5, -2]]);
  });
});

test.each([
  ["empty", Buffer.alloc(0), /cut off/],
  ["cut in its header", encode({ a: pair }).subarray(0, 20), /cut off/],
  ["cut in its data", encode({ a: pair }).subarray(0, -1), /cut off/],
  ["too long", encode({ a: pair }, Buffer.alloc(9)), /end at byte/],
  ["of an oversized header", Buffer.alloc(64, 0xff), /limit/],
  ["an LFS pointer", Buffer.from("version https://git-lfs.github.com/spec/v1\n"), /git lfs pull/],
  ["not JSON", encode("{nope"), /cannot be parsed/],
  ["a JSON list", encode("[]"), /JSON object/],
  ["of an unknown dtype", encode({ a: { ...pair, dtype: "C64" } }), /"a".*dtype/],
  ["of a negative size", encode({ a: { ...pair, shape: [-2] } }), /"a".*shape/],
  ["of a huge shape", encode({ a: { ...pair, shape: [2 ** 50, 2 ** 50] } }), /"a" has 8 bytes/],
  ["of overlapping tensors", encode({ a: pair, b: pair }), /overlaps/],
  ["of a gap", encode({ a: { ...pair, data_offsets: [4, 12] } }, Buffer.alloc(12)), /gap/],
])("a file that is %s is refused", async (_, bytes, message) => {
  await expectFailure(loadSafetensors(await stored(bytes)), "INVALID_FILE", message);
});

test("a damaged byte anywhere gives a load or a KernelError, and leaks nothing", async () => {
  const good = encode(
    { __metadata__: { k: "v" }, a: pair, b: { ...pair, data_offsets: [8, 16] } },
    Buffer.alloc(16),
  );
  emptyCache();
  const before = memoryStats().liveBlocks;
  const property = fc.asyncProperty(fc.nat(good.length - 1), fc.nat(127), async (at, byte) => {
    const outcome = await loadSafetensors(await stored(good.with(at, byte))).catch((error) => error);
    if (outcome instanceof Error) expect(outcome).toBeInstanceOf(KernelError);
    else for (const tensor of Object.values(outcome)) tensor.dispose();
    expect(memoryStats().liveBlocks).toBe(before);
  });
  await fc.assert(property, { seed: 3, numRuns: 150 });
});

test("a failed save leaves the old file, and nothing else", async () => {
  const path = await stored("old");
  const gone = Tensor.zeros([1]);
  gone.dispose();
  await expectFailure(saveSafetensors(path, { a: Tensor.zeros([1]), gone }), "DISPOSED");
  await expectFailure(saveSafetensors(path, { a: [1] }), "INVALID_ARGUMENT");
  await expectFailure(saveSafetensors(join(path, "x"), {}), "IO_ERROR", /ENOTDIR/);
  await expectFailure(loadSafetensors(`${path}.missing`), "IO_ERROR", /ENOENT/);
  expect([await readFile(path, "utf8"), await readdir(join(path, ".."))]).toEqual(["old", ["w.safetensors"]]);
});
