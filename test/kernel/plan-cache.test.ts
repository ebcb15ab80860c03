import { Tensor } from "node-kernels";
import { expect, test } from "vitest";
import { CPU } from "../../lib/runtime/device/device.js";
import { HashCache, mixHash } from "../../lib/base/hash-cache.js";
import { createOp } from "../../lib/kernel/op.js";

/** An op that does nothing. It is bound once for each plan that is made. */
function countingOp() {
  const counter = { plans: 0 };
  const bind = () => (counter.plans++, () => undefined);
  const parameters = [
    { name: "out", type: "tensor", role: "output", dtypeOf: "x", shape: ["times*n"] },
    { name: "x", type: "tensor", shape: ["n"] },
    { name: "times", type: "int" },
  ];
  return { counter, run: createOp("op", { bind }, { parameters }, () => CPU).run };
}

test("each of hundreds of shapes and sizes is planned once, and gets its own plan", () => {
  const { counter, run } = countingOp();
  const inputs = Array.from({ length: 200 }, (_, n) => Tensor.empty([n], { device: "cpu" }));
  for (const times of [1, 2, 1, 2, 1]) {
    expect(inputs.map((x) => run(x, times).numel)).toEqual(inputs.map((x) => x.numel * times));
  }
  expect(counter.plans).toBe(400);
});

test("the cache finds what was added last, and never holds more than its capacity", () => {
  const cache = new HashCache<number>(64);
  const keys = Array.from({ length: 1000 }, (_, i) => i * 4096);
  const isHeld = (key) => cache.bucket(mixHash(0, key)).includes(key);
  for (const key of keys) {
    cache.add(mixHash(0, key), key);
    expect(isHeld(key)).toBe(true);
  }
  expect(keys.filter(isHeld)).toEqual(keys.slice(960));
});
