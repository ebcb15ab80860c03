// An author's whole loop, and then both loaders as its users. It runs against the loopback Hub, or, with
// NODE_KERNELS_STAGING_REPO=owner/name, against the Hub of HF_ENDPOINT and HF_TOKEN, where it deletes that repo.
import { createHash } from "node:crypto";
import {
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { devices, driverVersion, getKernel, Tensor } from "node-kernels";
import { expect, test, vi } from "vitest";
import { toolchainDirectory } from "../../lib/toolchain/packages.js";
import { describeEachDevice } from "../support/gpu.js";
import { type LoopbackHub, scratchFolder, useHub } from "../support/hub/index.js";
import { hasMicromamba } from "../support/native.js";
import { projectRoot, runNode } from "../support/process.js";
import { CPU_VARIANT, cudaVariant, readJson, succeed } from "./helpers.js";
import { installPythonPeer, runPythonPeer } from "./python-peer.js";

const staging = process.env.NODE_KERNELS_STAGING_REPO;
const repo = staging || "makers/add-one";
/** For a machine that cannot fetch the pinned compiler. Its own may ask for a newer glibc, so check-abi is left out. */
const compiler = process.env.NODE_KERNELS_TEST_COMPILER || (hasMicromamba ? undefined : "c++");

const sha256 = (values: ArrayBufferView) => createHash("sha256").update(values).digest("hex");

/** A folder in which `import "node-kernels"` works, as after `npm install`. */
async function installedFolder(files = {}) {
  const folder = await scratchFolder(files);
  mkdirSync(join(folder, "node_modules"));
  symlinkSync(projectRoot, join(folder, "node_modules", "node-kernels"));
  return folder;
}

async function writeAndBuild(backend: string, variant: string): Promise<string> {
  const { directory, files } = await succeed(await installedFolder(), [
    "init",
    "--name",
    repo,
    "--backends",
    backend,
  ]);
  const source = backend === "cpu" ? "src/add_scalar.cpu.cc" : "src/add_scalar.cu";
  expect(files).toEqual([
    ".gitignore",
    "CARD.md",
    "build.toml",
    "example.mjs",
    "signature.json",
    source,
    "src/arguments.h",
    "test/kernel.test.mjs",
  ]);
  expect(readFileSync(join(directory, "signature.json"), "utf8")).not.toContain("inPlace");
  expect(await succeed(directory, ["list-variants"])).toContain(variant);

  const archs = backend === "cpu" ? undefined : [devices()[0].computeCapability.join(".")];
  const flags = [
    ...(archs ? ["--cuda-capabilities", archs[0]] : []),
    ...(compiler ? ["--compiler", compiler] : []),
  ];
  const [built] = await succeed(directory, ["build", "--variant", variant, ...flags]);
  expect(readdirSync(built.directory).sort()).toEqual(
    [`${built.id}.so`, "__init__.py", "_ops.py", "metadata.json"].sort(),
  );
  const metadata = readJson(built.directory, "metadata.json");
  expect(metadata).toMatchObject({ version: 1, "node-kernels": { format: 1, main: "add_scalar" } });
  expect(metadata.backend).toEqual({ type: backend, archs });
  const library = readFileSync(join(built.directory, `${built.id}.so`));
  expect([toolchainDirectory(), directory].filter((path) => library.includes(path))).toEqual([]);
  if (!compiler) expect(await succeed(directory, ["check-abi"])).toMatchObject({ ok: true });

  const [example, tests, timing] = await Promise.all([
    runNode(["example.mjs"], { NO_COLOR: "1" }, directory),
    runNode(["--test", "--test-reporter=tap"], {}, directory),
    succeed(directory, ["benchmark", ".", "--backend", backend, "--iterations", "2"]),
  ]);
  expect(example.stdout, example.stderr).toContain("[ 2, 3, 4, 5 ]");
  expect(example.stdout).toContain("[ 1.5, 2, 3.5, 4 ]");
  expect(tests.stdout).toMatch(/# pass 2\n# fail 0/);
  expect(timing).toMatchObject({ variant, op: "add_scalar" });
  return directory;
}

const LOAD_IN_NODE = `
  import { createHash } from "node:crypto";
  import { readFileSync } from "node:fs";
  import { getKernel, Tensor } from "node-kernels";
  const [repo, backend, path, version] = process.argv.slice(2);
  const x = Tensor.from(new Float32Array(readFileSync(path).buffer), { device: backend });
  const y = await getKernel(repo, { backend, version: version && Number(version), trustRemoteCode: true }).run(x);
  console.log(createHash("sha256").update(await y.toArray()).digest("hex"));`;

/** Each loader fills a cache and writes a lockfile, and the other then works from those alone. */
async function shareWithPython(hub: LoopbackHub, backend: string, input: Float32Array, expected: string) {
  const packages = await installPythonPeer();
  const byNode = await installedFolder({
    "package.json": JSON.stringify({ kernels: { dependencies: { [repo]: 1 } } }),
  });
  const byPython = await installedFolder({
    "pyproject.toml": `[tool.kernels.dependencies]\n"${repo}" = 1`,
    "load.mjs": LOAD_IN_NODE,
  });
  const args = [repo, backend, join(byNode, "x.bin")];
  writeFileSync(args[2], input);
  const online = (folder: string) => ({ HF_HOME: join(folder, "home") });
  const offline = (folder: string) => ({ ...online(folder), HF_HUB_OFFLINE: "1" });

  // huggingface_hub 1.x tells storage from the Hub by host name alone.
  hub.storageUrl = hub.storageUrl.replace("127.0.0.1", "localhost");
  hub.trusted.add("makers"); // Python locks only what a trusted publisher owns
  expect(await runPythonPeer(packages, byPython, ["lock", ...args], online(byPython))).toEqual([expected]);
  await succeed(byNode, ["lock"], online(byNode));
  await succeed(byNode, ["download", "--backend", backend], online(byNode));
  expect(readJson(byNode, "kernels.lock")).toMatchObject(readJson(byPython, "kernels.lock"));

  hub.takeRequests();
  expect(await runPythonPeer(packages, byNode, ["load", ...args], offline(byNode))).toEqual([
    expected,
    expected,
  ]);
  const loadInNode = async (...version: string[]) => {
    const { stdout, stderr } = await runNode(["load.mjs", ...args, ...version], offline(byPython), byPython);
    expect(stdout.trim(), stderr).toBe(expected);
  };
  const lockfile = join(byPython, "kernels.lock");
  renameSync(lockfile, `${lockfile}.aside`);
  await loadInNode("1");
  renameSync(`${lockfile}.aside`, lockfile);
  rmSync(join(byPython, "home/hub", `kernels--${repo.replace("/", "--")}`, "refs"), { recursive: true });
  await loadInNode();
  expect(hub.takeRequests()).toEqual([]);
}

describeEachDevice("from init to delete", (device) => {
  test("a new kernel reaches its users in Node and in Python", { timeout: 600_000 }, async () => {
    const hub = staging ? undefined : await useHub();
    if (hub) vi.stubEnv("HF_TOKEN", hub.token);
    const backend = device === "cpu" ? "cpu" : "cuda";
    const variant =
      backend === "cpu" ? CPU_VARIANT : cudaVariant(driverVersion()![0] >= 13 ? "cu130" : "cu128");
    const project = await writeAndBuild(backend, variant);

    const x = Tensor.randn([1024, 1024], { device });
    const input = (await x.toArray()) as Float32Array;
    const expected = sha256(input.map((value) => value + 1));
    const options = { version: 1, trustRemoteCode: true, backend } as const;
    const withEmptyCache = async () => vi.stubEnv("HF_HUB_CACHE", await scratchFolder());

    for (const type of ["kernel", "model"] as const) {
      await succeed(project, ["upload", "--repo-type", type, ...(compiler ? ["--skip-abi-check"] : [])]);
      if (hub) expect(hub.files(repo, "main", type)).toContain("README.md");
      if (hub && type === "kernel") await shareWithPython(hub, backend, input, expected);

      await withEmptyCache();
      const y = await getKernel(repo, options).run(x);
      expect([y.shape, y.device, sha256(await y.toArray())]).toEqual([[1024, 1024], device, expected]);

      await succeed(project, ["delete", repo, "--repo-type", type, "--yes"]);
      await withEmptyCache();
      await expect(getKernel(repo, options)).rejects.toMatchObject({ code: "NOT_FOUND" });
    }
  });
});
