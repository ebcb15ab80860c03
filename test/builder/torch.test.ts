import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { devices, getLocalKernel, Tensor } from "node-kernels";
import { expect, test } from "vitest";
import { ensurePackages } from "../../lib/toolchain/packages.js";
import { useSignedInHub } from "../hub/helpers.js";
import { describeGpu } from "../support/gpu.js";
import { scratchFolder } from "../support/hub/index.js";
import { hasMicromamba } from "../support/native.js";
import { projectRoot } from "../support/process.js";
import { edit, fail, snapshot, succeed } from "./helpers.js";
import { installPythonPeer, runPythonPeer } from "./python-peer.js";

/** The release of the "pytorch-cpu" package set, so that its Python can load the classic variant. */
const TORCH = "2.13";
const BUILD = ["build", "--variant", "cpu"];

async function copyOf(folder: string) {
  const copy = await scratchFolder();
  cpSync(folder, copy, { recursive: true });
  return copy;
}

async function newProject(abi: string) {
  const folder = await copyOf(join(projectRoot, "test/builder/fixtures/scale"));
  const bounds = `minver = "${TORCH}"\nmaxver = "${TORCH}"`;
  edit(join(folder, "build.toml"), /^stable-abi = .*/m, abi === "stable" ? `$&\n${bounds}` : bounds);
  return folder;
}

async function runInNode(folder: string, backend: "cpu" | "cuda" = "cpu") {
  const kernel = await getLocalKernel(folder, { backend, libtorch: TORCH });
  return kernel.run(Tensor.from([1, 2, 3], { device: backend })).toList();
}

async function runInPython(...folders: string[]) {
  const program = join(await ensurePackages("pytorch-cpu"), "bin", "python");
  const packages = await installPythonPeer(program);
  return runPythonPeer(packages, projectRoot, folders, {}, { program, script: "torch-peer.py" });
}

const SLOW = { timeout: 600_000 };

test("a classic project runs in Node and in Python, and can be uploaded", SLOW, async () => {
  const folder = await newProject("classic");
  const [built, ...others] = await succeed(folder, BUILD);
  expect([built.variant, built.ops, others]).toEqual([
    expect.stringMatching(/^torch213-cxx11-cpu-/),
    ["scale"],
    [],
  ]);
  expect(await runInNode(folder)).toEqual([2, 4, 6]);
  if (!hasMicromamba) return;
  expect(await runInPython(folder)).toEqual([[3, 6, 9]]);
  expect(await succeed(folder, ["check-abi"])).toMatchObject({ ok: true });
  const hub = await useSignedInHub();
  await succeed(folder, ["upload"]);
  expect(hub.files("tester/scale", "v1", "kernel")).toContain(`build/${built.variant}/${built.id}.so`);
});

test("an edit gives a stable project a new namespace, so that both builds load together", SLOW, async () => {
  const folder = await newProject("stable");
  writeFileSync(join(folder, "src/idle.cpp"), "");
  edit(join(folder, "build.toml"), '"src/scale.cpp"', '$&, "src/idle.cpp"');
  const [first] = await succeed(folder, BUILD);
  expect(first).toMatchObject({ variant: expect.stringMatching(/^torch-stable-abi210-cpu-/), compiled: 3 });
  expect(await succeed(folder, BUILD)).toEqual([{ ...first, compiled: 0, changed: false }]);
  const before = await copyOf(join(folder, "build"));

  edit(join(folder, "src/scale.cpp"), "* factor", "+ factor");
  expect((await fail(folder, ["upload"])).message).toContain("is older than src/scale.cpp");
  // The edited file, and the binding, which alone uses the namespace.
  expect(await succeed(folder, BUILD)).toMatchObject([{ compiled: 2 }]);
  expect([await runInNode(before), await runInNode(folder)]).toEqual([
    [2, 4, 6],
    [3, 4, 5],
  ]);
  if (hasMicromamba)
    expect(await runInPython(before, folder)).toEqual([
      [3, 6, 9],
      [4, 5, 6],
    ]);
});

test("a library that users could not load is refused, and the last good one stays", SLOW, async () => {
  const folder = await newProject("stable");
  const binding = join(folder, "torch-ext/torch_binding.cpp");
  // These use none of torch's headers, so they compile at once.
  const registering = `#include "${projectRoot}/test/torch/fixtures/bare-kernel.h"\nOP(scale, return 1);`;
  writeFileSync(binding, registering);
  expect((await fail(folder, BUILD)).message).toMatch(/signature\.json: .* names "out", which is not one of/);
  writeFileSync(join(folder, "signature.json"), '{ "ops": {} }');
  await succeed(folder, BUILD);
  const good = snapshot(join(folder, "build"));

  const cases = [
    [
      "#include <Python.h>\nPyMODINIT_FUNC PyInit_x() { return PyModule_Create(nullptr); }",
      /registers a torch op/,
    ],
    [
      "namespace at { int get_num_threads(); }\nint n = at::get_num_threads();",
      /outside torch's stable ABI.*get_num_threads/s,
    ],
    [
      'extern "C" int aoti_torch_nonsense();\nint n = aoti_torch_nonsense();',
      /undefined reference to `aoti_torch_nonsense'/,
    ],
    [
      `#include <stdexcept>\n${registering}\nint n = (throw std::logic_error("bad start"), 0);`,
      /Could not load .*bad start/s,
    ],
  ] as const;
  for (const [text, message] of cases) {
    writeFileSync(binding, text);
    expect((await fail(folder, BUILD)).message).toMatch(message);
    expect(snapshot(join(folder, "build"))).toEqual(good);
  }
});

describeGpu("a torch project's CUDA variant", () => {
  test.each(["stable", "classic"])("runs when it is %s", SLOW, async (abi) => {
    const folder = await newProject(abi);
    const capability = devices()[0].computeCapability.join(".");
    await succeed(folder, ["build", "--variant", "cu130", "--cuda-capabilities", capability]);
    expect(await runInNode(folder, "cuda")).toEqual([2, 4, 6]);
  });
});
