import { chmod, lstat, readdir, readFile, stat, symlink } from "node:fs/promises";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import fc from "fast-check";
import {
  captureGraph,
  emptyCache,
  getKernel,
  KernelError,
  loadSafetensors,
  memoryStats,
  saveSafetensors,
  scope,
  Tensor,
} from "node-kernels";
import { expect, test } from "vitest";
import { DTYPES } from "../../lib/runtime/tensor/dtype.js";
import { expectFailure, expectSameBytes, range, valuesOf } from "../support/expect.js";
import { describeEachDevice, describeGpu } from "../support/gpu.js";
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

  test("saves the values as of the call, whatever is done to the tensors meanwhile", async () => {
    const { ops } = await getKernel("builtin:add-one", { backend: device });
    const path = await stored("old");
    const changes = [
      (tensor) => tensor.fill(-1),
      (tensor) => tensor.select(0, 1).fill(-2),
      (tensor) => tensor.copyFrom(new Float32Array(tensor.numel)),
      (tensor) => tensor.copyFrom(Tensor.zeros(tensor.shape, { device: "cpu" })),
      (tensor) => tensor.isContiguous && ops.add_one(tensor, tensor.clone()),
      (tensor) => Tensor.fromDLPack(tensor.toDLPack()).fill(-3),
      (tensor) => tensor.dispose(),
    ];
    const step = fc.tuple(fc.nat(3), fc.nat(changes.length - 1), fc.nat(8));
    const property = fc.asyncProperty(fc.array(step), async (steps) => {
      await scope(async () => {
        const large = Tensor.randn([4, 300_000], { seed: 1, device });
        const small = Tensor.from(range(6), { shape: [2, 3], device });
        const tensors = [large, large.slice(0, 1, 3), small, small.transpose()];
        const before = await Promise.all(tensors.map((tensor) => tensor.toArray()));
        const saving = saveSafetensors(path, { ...tensors });
        for (const [index, change, turns] of steps) {
          for (let turn = 0; turn < turns; turn++) await setImmediate();
          if (!tensors[index].disposed) changes[change](tensors[index]);
        }
        await saving;
        const loaded = await loadSafetensors(path);
        for (const index in before) expectSameBytes(await loaded[index].toArray(), before[index]);
      });
    });
    await fc.assert(property, { seed: 1, numRuns: 30 });
  });

  test("outlasts the scope that it began in, and then holds no memory", async () => {
    const path = await stored("old");
    emptyCache();
    const before = memoryStats(device).liveBlocks;
    for (const turns of [0, 3, 10, 30]) {
      let saving;
      await scope(async () => {
        saving = saveSafetensors(path, { a: Tensor.zeros([3000, 3000], { device }).fill(turns).transpose() });
        for (let turn = 0; turn < turns; turn++) await setImmediate();
      });
      await saving;
      using a = (await loadSafetensors(path, { device: "cpu" })).a;
      expect((await a.toArray()).at(-1)).toBe(turns);
    }
    expect(memoryStats(device).liveBlocks).toBe(before);
  });

  test("copies a tensor only if it is written before it has been saved", async () => {
    const [a, b] = [1, 2].map(() => Tensor.zeros([1000], { device }));
    const path = await stored("old");
    emptyCache();
    const before = memoryStats(device).liveBlocks;
    const saving = saveSafetensors(path, { a, b });
    expect(memoryStats(device).liveBlocks).toBe(before);
    a.fill(1).fill(2);
    expect(memoryStats(device).liveBlocks).toBe(before + 1);
    await saving;
    expect([(await valuesOf(a))[0], (await valuesOf(b))[0]]).toEqual([2, 0]);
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
  ["of an unknown dtype", encode({ a: { ...pair, dtype: "F33" } }), /"a".*dtype/],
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

describeGpu("a save", () => {
  test("is not changed by a graph that is replayed or captured meanwhile", async () => {
    const path = await stored("old");
    const x = Tensor.zeros([2]);
    using graph = captureGraph(() => void x.fill(9));
    for (const write of [() => graph.replay(), () => captureGraph(() => void x.fill(9)).replay()]) {
      const saving = saveSafetensors(path, { x: x.fill(1) });
      write();
      await saving;
      expect([await valuesOf((await loadSafetensors(path)).x), await valuesOf(x)]).toEqual([
        [1, 1],
        [9, 9],
      ]);
    }
  });
});

test.each([0o600, 0o664, 0o444])("a save keeps the mode %i of the file, and links to it", async (mode) => {
  const path = await stored("old");
  const [link, dangling] = ["link", "dangling"].map((name) => join(path, "..", name));
  await Promise.all([chmod(path, mode), symlink("w.safetensors", link), symlink("new", dangling)]);
  for (const name of [path, link, dangling]) await saveSafetensors(name, { a: Tensor.from([name.length]) });
  expect((await stat(path)).mode & 0o777).toBe(mode);
  expect(await valuesOf((await loadSafetensors(path)).a)).toEqual([link.length]);
  expect(await valuesOf((await loadSafetensors(join(path, "../new"))).a)).toEqual([dangling.length]);
  for (const name of [link, dangling]) expect((await lstat(name)).isSymbolicLink()).toBe(true);
});

test("a header over the limit, a folder and a loop of links are refused before anything is written", async () => {
  const path = await stored("old");
  const folder = join(path, "..");
  await symlink("loop", join(folder, "loop"));
  for (const text of ["a".repeat(100_000_001), "\0".repeat(17_000_000)])
    await expectFailure(saveSafetensors(path, {}, { metadata: { text } }), "INVALID_ARGUMENT", /100000000/);
  await expectFailure(saveSafetensors(folder, {}), "IO_ERROR", /regular file/);
  await expectFailure(saveSafetensors(join(folder, "loop"), {}), "IO_ERROR", /ELOOP/);
  await expectFailure(saveSafetensors(join(folder, "none/x"), {}), "IO_ERROR", /ENOENT/);
  expect([await readFile(path, "utf8"), await readdir(folder)]).toEqual(["old", ["loop", "w.safetensors"]]);
});

test.each([
  ["F8_E8M0", [24]],
  ["F8_E4M3FNUZ", [24]],
  ["F8_E5M2FNUZ", [24]],
  ["F4", [2, 24]],
  ["F6_E2M3", [32]],
  ["F6_E3M2", [32]],
  ["C64", [3]],
  ["U8", [1, 1, 1, 1, 1, 1, 1, 1, 24]],
])("a file with a %s tensor of shape %j loads if the filter leaves that out", async (dtype, shape) => {
  const path = await stored(
    encode({ a: pair, b: { dtype, shape, data_offsets: [8, 32] } }, Buffer.alloc(32)),
  );
  expect(Object.keys(await loadSafetensors(path, { filter: (name) => name === "a" }))).toEqual(["a"]);
  await expectFailure(
    loadSafetensors(path),
    dtype === "U8" ? "SHAPE_MISMATCH" : "DTYPE_MISMATCH",
    /"b".*filter/,
  );
});
