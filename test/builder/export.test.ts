// `node-kernels export`. With no GPU, the exported libraries are called on the stub driver, which shows their grids.
import {
  cpSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import fc from "fast-check";
import { captureGraph, devices, getLocalKernel, Tensor } from "node-kernels";
import { add, matmul, mean, mul, rsqrt, sum } from "node-kernels/ops";
import { assertClose } from "node-kernels/testing";
import { beforeAll, describe, expect, test, vi } from "vitest";
import { readElf } from "../../lib/loaders/elf/index.js";
import { ensurePackages, toolchainDirectory } from "../../lib/toolchain/packages.js";
import { useSignedInHub } from "../hub/helpers.js";
import { describeGpu } from "../support/gpu.js";
import { scratchFolder } from "../support/hub/index.js";
import { hasMicromamba } from "../support/native.js";
import { evaluate, projectRoot, runNode, stubDriver } from "../support/process.js";
import { cli, edit, fail, readJson, snapshot, succeed } from "./helpers.js";

const SLOW = 600_000;
const CAPABILITY = devices()[0]?.computeCapability.join(".") ?? "9.0";

let python: string;
let environment: { PYTHONPATH: string; TRITON_CACHE_DIR: string };
let template: string;
let wrappers: string;

const exporting = (capabilities = CAPABILITY) => [
  ...["export", "--python", python, "--cuda-capabilities", capabilities],
  ...(hasMicromamba ? [] : ["--compiler", "c++"]),
];

/** Its name has the CUDA version of this Triton's compiler. */
const variantOf = (project: string) =>
  join(
    project,
    "build",
    readdirSync(join(project, "build")).find((name) => name.startsWith("tvm-ffi"))!,
  );

async function copyOf(folder: string) {
  const copy = await scratchFolder();
  cpSync(folder, copy, { recursive: true });
  return copy;
}

beforeAll(async () => {
  python = process.env.PYTHON ?? join(await ensurePackages("pytorch-cpu"), "bin", "python");
  const packages = [process.env.PYTHONPATH, process.env.PYTHON ? "" : await ensurePackages("triton")];
  const root = mkdtempSync(join(tmpdir(), "node kernels é-"));
  environment = {
    PYTHONPATH: packages.filter(Boolean).join(delimiter),
    TRITON_CACHE_DIR: join(root, "cache"),
  };
  mkdirSync(join(root, "node_modules"));
  symlinkSync(projectRoot, join(root, "node_modules", "node-kernels"));
  template = (await succeed(root, ["init", "--triton", "--name", "makers/rms-norm"])).directory;
  cpSync(join(projectRoot, "test/builder/fixtures/wrappers"), (wrappers = join(root, "wrappers")), {
    recursive: true,
  });
  await Promise.all([
    succeed(template, exporting(), environment),
    succeed(wrappers, exporting(), environment),
  ]);
  return () => rmSync(root, { recursive: true });
}, SLOW);

/** Runs `body` on the stub driver with the project's `kernel`. Gives its result, and the first size of each grid. */
async function onStub(project: string, body: string, gpu = CAPABILITY) {
  const log = join(await scratchFolder(), "log");
  const result = await evaluate(
    `const kernel = await nk.getLocalKernel(${JSON.stringify(project)});
     const empty = (shape, dtype) => nk.Tensor.empty(shape, { dtype });
     ${body}`,
    await stubDriver({ STUB_CUDA_GPUS: gpu, STUB_CUDA_LOG: log }),
  );
  const grids = [...readFileSync(log, "utf8").matchAll(/^launch .* (\d+)$/gm)].map(([, size]) =>
    Number(size),
  );
  return { result, grids };
}

test("the variant needs neither Python, torch nor a CUDA runtime, and states its licences", async () => {
  const variant = variantOf(template);
  const metadata = readJson(variant, "metadata.json");
  const library = join(variant, `${metadata.id}.so`);
  expect(readdirSync(variant).sort()).toEqual([
    "NOTICE",
    "__init__.py",
    "_ops.py",
    `${metadata.id}.so`,
    "metadata.json",
  ]);
  expect(metadata.backend.archs.map(parseFloat)).toEqual([Number(CAPABILITY)]);
  expect(readElf(library).needed.filter((name) => /python|torch|c10|cuda/.test(name))).toEqual([]);
  expect([toolchainDirectory(), template].filter((path) => readFileSync(library).includes(path))).toEqual([]);
  if (hasMicromamba) expect(await succeed(template, ["check-abi"])).toMatchObject({ ok: true });
  expect(readFileSync(join(variant, "NOTICE"), "utf8")).toMatch(
    /kernels of rms-norm: Apache-2\.0.*from triton [\d.]+: MIT.*Permission is hereby granted/s,
  );
});

test("the variant can be uploaded, and then loads from the Hub", async () => {
  await useSignedInHub();
  await succeed(template, [
    "upload",
    "--repo-id",
    "tester/rms-norm",
    ...(hasMicromamba ? [] : ["--skip-abi-check"]),
  ]);
  const load = `return Object.keys((await nk.getKernel("tester/rms-norm", { version: 1, trustRemoteCode: true })).ops)`;
  expect(await evaluate(load, await stubDriver({ STUB_CUDA_GPUS: CAPABILITY }))).toEqual(["rms_norm"]);
});

test("sizes stay dynamic, and what was compiled in is checked at the call", async () => {
  const { result, grids } = await onStub(
    template,
    `for (const shape of [[1, 1], [5, 7, 1001], [2048], [0, 16]]) kernel.run(empty(shape));
     kernel.run(empty([3, 1025], "bfloat16"), empty([1025], "bfloat16"));
     return [await failure(() => kernel.run(empty([2, 2049]))), await failure(() => kernel.run(empty([2, 8], "float16")))];`,
  );
  expect(grids).toEqual([1, 35, 1, 3]);
  expect(result[0].message).toMatch(
    /not exported for these .* width <= 1024, or width <= 2048\. .*width is 2049/,
  );
  expect(result[1].message).toMatch(/"x" of rms_norm.*float32.*bfloat16/);
});

test("a wrapper's arithmetic, branches and extra steps are repeated at the call", async () => {
  const number = fc.integer({ min: -90, max: 90 });
  const pairs = fc.sample(fc.tuple(number, number.filter(Boolean)), { seed: 1, numRuns: 200 });
  const { result, grids } = await onStub(
    wrappers,
    `const { column_sums, transposed_product, count } = kernel.ops;
     for (const rows of [3, 5000]) column_sums.run(empty([rows, 2000]));
     const product = (k, m = 130) => transposed_product.run(empty([m, k], "float16"), empty([k, 50], "float16"));
     product(192);
     product(64, 1);
     const counter = empty([2], "int32");
     for (const [a, b] of ${JSON.stringify(pairs)}) count(counter, a, b);
     const refused = [() => product(100), () => count(counter, 1, 0), () => count(counter, 2 ** 31, 2 ** 31)];
     return Promise.all(refused.map(async (call) => (await failure(call))?.message));`,
  );
  const counts = pairs.map(([a, b]) => Math.floor(a / b) + (a - Math.floor(a / b) * b) + 200);
  // The stub has 40 multiprocessors. A fill, a copy or a conversion takes one program for 1,024 elements.
  expect(grids).toEqual([2, 3, 2, 2, 40, 2, 3, 7, 1, 1, ...counts]);
  expect(result).toEqual([
    expect.stringMatching(/needs mod\(k, 64\) == 0\. .*k is 100/),
    expect.stringMatching(/division by zero/),
    expect.stringMatching(/needs a < 2147483648/),
  ]);
});

describe("an export that fails", () => {
  test.each([
    ["a torch op", "return out", "return out * 2", /line \d+, in rms_norm\n.*This calls aten\.mul/s],
    [
      "a write to an input",
      "(out, x, weight, width, eps, BLOCK=",
      "(x, out, weight, width, eps, BLOCK=",
      /writes to x/,
    ],
    [
      "a wrong shape",
      "return out",
      "return out[1:]",
      /out is .*\[63, 1024\], but signature\.json says .*\[64, 1024\]/,
    ],
  ])("names %s, and leaves the last variant", { timeout: SLOW }, async (_, from, to, message) => {
    const project = await copyOf(template);
    edit(join(project, "export.py"), from, to);
    expect((await fail(project, exporting(), environment)).message).toMatch(message);
    expect(snapshot(join(project, "build"))).toEqual(snapshot(join(template, "build")));
    expect((await fail(project, ["upload"])).message).toContain("is older than export.py");
  });

  test.each([
    ['"rows": 64, ', "", /a positive integer for the size "rows"/],
    ['"rows": 64', '"rows": 64, "x": "int8"', /gives "x" a value that its parameter forbids/],
    ['"rows": 64', '"rows": 64, "colour": 1', /has the key "colour"/],
    ['"optional": true', '"layout": "strided"', /"weight" has layout, which an export cannot have/],
    ['"ops": {\n    "rms_norm"', '"ops": {\n    "rms(); norm"', /rms/],
  ])("names the fault when signature.json's %j becomes %j", async (from, to, message) => {
    const project = await copyOf(template);
    edit(join(project, "signature.json"), from, to);
    expect(await fail(project, exporting())).toMatchObject({
      code: "INVALID_PROJECT",
      message: expect.stringMatching(message),
    });
  });

  test("names the command, Python or GPU to use instead", async () => {
    expect((await fail(template, ["build"])).message).toContain("node-kernels export");
    expect((await fail(template, ["export", "--python", "no-such-python"])).message).toContain("--python");
    expect((await fail(template, exporting("7.5"))).message).toMatch(/Choose from 8\.0/);
  });

  test("names WSL on Windows", async () => {
    vi.resetModules();
    vi.doMock("../../lib/base/declaration.js", async (original) => ({
      ...(await original<object>()),
      isWindows: true,
    }));
    const { exportProject } = await import("../../lib/builder/export/export.js");
    vi.doUnmock("../../lib/base/declaration.js");
    await expect(exportProject(template)).rejects.toThrow("only on Linux or in WSL 2");
  });
});

test(
  "kernels of an installed package are exported for several GPUs, and named in NOTICE",
  { timeout: SLOW },
  async () => {
    const project = await copyOf(template);
    const site = await scratchFolder({
      "borrowed.py": readFileSync(join(project, "export.py"), "utf8"),
      "borrowed-2.0.dist-info/METADATA": "Name: borrowed\nVersion: 2.0\n",
      "borrowed-2.0.dist-info/top_level.txt": "borrowed\n",
    });
    writeFileSync(join(project, "export.py"), "from borrowed import rms_norm");
    edit(join(project, "signature.json"), "[1024, 2048]", '1024, "x": "float32", "weight": null');
    const PYTHONPATH = [site, environment.PYTHONPATH].join(delimiter);
    const { stderr } = await cli(project, exporting("8.0,9.0"), { ...environment, PYTHONPATH });
    expect(stderr).toContain("kernels of borrowed, which states no licence");
    expect(readFileSync(join(variantOf(project), "NOTICE"), "utf8")).toContain(
      "borrowed 2.0: no licence is stated",
    );

    // The stub refuses code for another architecture, as the driver does.
    const call = `kernel.run(empty([3, 8])); return failure(() => kernel.run(empty([3, 8], "bfloat16")))`;
    for (const gpu of ["8.6", "9.0"]) {
      const { result, grids } = await onStub(project, call, gpu);
      expect([grids, result.message]).toEqual([[3], expect.stringContaining("needs x to be float32.")]);
    }
    const load = `return failure(() => nk.getLocalKernel(${JSON.stringify(project)}))`;
    expect(await evaluate(load, await stubDriver({ STUB_CUDA_GPUS: "7.5" }))).toMatchObject({
      code: "NO_VARIANT",
    });
  },
);

describeGpu("an exported kernel", () => {
  test("runs as the example shows", async () => {
    const { stdout, stderr } = await runNode(["example.mjs"], { NO_COLOR: "1" }, template);
    expect(stdout, stderr).toMatch(/0\.8485\d+, -1\.1313/);
  });

  test("is right for any shape, at any address", async () => {
    const kernel = await getLocalKernel(template);
    const width = fc.oneof(
      fc.integer({ min: 1, max: 2048 }),
      fc.integer({ min: 1, max: 128 }).map((n) => 16 * n),
    );
    const calls = fc.tuple(
      fc.integer({ min: 1, max: 300 }),
      width,
      fc.constantFrom("float32", "bfloat16"),
      fc.nat(1),
      fc.boolean(),
    );
    for (const [rows, width, dtype, start, weighted] of fc.sample(calls, { seed: 1, numRuns: 60 })) {
      const x = Tensor.randn([start + rows * width], { dtype, seed: 1 })
        .slice(0, start)
        .reshape([rows, width]);
      const weight = weighted ? Tensor.randn([width], { dtype, seed: 2 }) : null;
      const wide = x.to("float32");
      const normal = mul(wide, rsqrt(add(mean(mul(wide, wide), 1).unsqueeze(1), 0.5)));
      await assertClose(kernel.run(x, weight, 0.5), mul(normal, weight ?? 1));
    }
  });

  test("repeats its wrapper's steps, in a graph too", async () => {
    const { column_sums, transposed_product, count } = (await getLocalKernel(wrappers)).ops;
    const x = Tensor.zeros([700, 333]);
    const graph = captureGraph(() => column_sums.run(x));
    for (const seed of [1, 2]) {
      x.copyFrom(await Tensor.randn(x.shape, { seed }).toArray());
      await assertClose(graph.replay(), sum(x, 0), { atol: 1e-3 });
    }
    for (const n of [1, 80, 81]) {
      const [a, b] = [
        [130, 192],
        [192, n],
      ].map((shape) => Tensor.randn(shape, { dtype: "float16", seed: shape[0] }));
      const expected = matmul(a.to("float32"), b.to("float32")).transpose();
      await assertClose(transposed_product.run(a, b), expected, { atol: 1e-3 });
    }
    const counter = Tensor.zeros([2], { dtype: "int32" });
    count(counter, -7, 2);
    expect(await counter.toList()).toEqual([0, -7 * 197]);
  });
});
