import { accessSync, constants, existsSync } from "node:fs";
import { dirname } from "node:path";
import type { Command } from "commander";
import { CPU, DRIVER_LIBRARY, deviceName, devices, driverVersion } from "../../runtime/device/device.js";
import { KernelError, messageOf } from "../../base/errors.js";
import { cacheRoot } from "../../hub/cache-layout.js";
import { fetchableNccl } from "../../distributed/nccl.js";
import { accessToken, endpoint, isOffline } from "../../hub/settings.js";
import { getKernel } from "../../loaders/get-kernel.js";
import { findLibtorches } from "../../loaders/torch/find-libtorch.js";
import { fetchableOf, NVIDIA_LIBRARIES } from "../../loaders/torch/libtorch/nvidia-libraries.js";
import { isWindows, toolchain } from "../../base/declaration.js";
import { fetchedLibtorchParts } from "../../toolchain/libtorch.js";
import { packagesDirectory, toolchainDirectory } from "../../toolchain/packages.js";
import { native } from "../../runtime/native/binding.js";
import { prebuildRoot } from "../../runtime/native/prebuilds.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { printResult, table, type OutputFlags } from "../common/output.js";

interface Finding {
  subject: string;
  ok: boolean;
  /** For a problem: what is wrong, and the fix. */
  detail: string;
}

async function tryKernel(ordinal: number): Promise<string> {
  const device = deviceName(ordinal);
  const kernel = await getKernel("builtin:add-one", { backend: device });
  using x = Tensor.from([41], { device });
  using y = kernel.run(x);
  const [result] = await y.toArray();
  if (result !== 42)
    throw new KernelError("KERNEL_FAILED", `With prebuild ${kernel.variant}, 41 + 1 gave ${result}.`);
  return `prebuild ${kernel.variant} runs`;
}

function describeDriver(): string {
  const version = driverVersion();
  if (!version) {
    return `none (no ${DRIVER_LIBRARY}), so tensors are on the CPU. For a GPU, install NVIDIA's driver; start a container with --gpus all`;
  }
  const hint =
    devices().length > 0
      ? ""
      : ", but sees no GPU, so tensors are on the CPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES";
  return `supports CUDA ${version.join(".")}${hint}`;
}

function describeCache(): string {
  const root = cacheRoot();
  let existing = root;
  while (!existsSync(existing)) existing = dirname(existing);
  try {
    accessSync(`${existing}/`, isOffline() ? constants.R_OK : constants.W_OK);
  } catch (error) {
    throw new KernelError(
      "IO_ERROR",
      `Cannot use ${root} (${messageOf(error)}). Set KERNELS_CACHE to a folder you can write.`,
    );
  }
  return existing === root ? root : `${root} (empty)`;
}

function describeLibtorch(): string {
  const { libtorch } = findLibtorches();
  const installed = libtorch ? [`${libtorch.version.join(".")} installed in ${libtorch.folder}`] : [];
  const fetched = fetchedLibtorchParts()
    .filter(([, parts]) => parts.length > 0)
    .map(([{ version }, parts]) => `${version.join(".")} fetched (${parts.join(", ")})`);
  const chosen = process.env.NODE_KERNELS_LIBTORCH;
  const note = chosen ? `NODE_KERNELS_LIBTORCH is ${chosen}` : "a kernel that needs another fetches it";
  return `${[...installed, ...fetched].join(", ") || "none"}; ${note}`;
}

function describeNvidiaLibraries(): string {
  const fetched = toolchain.cuda
    .flatMap(({ version }) => [
      ...NVIDIA_LIBRARIES.map((library) => fetchableOf(library, version[0])),
      fetchableNccl(version[0]),
    ])
    .filter(({ sets }) => sets.every((set) => existsSync(packagesDirectory(set))));
  return `${fetched.map(({ title }) => title).join(", ") || "none"} in ${toolchainDirectory()}`;
}

async function examine(): Promise<Finding[]> {
  const findings: Finding[] = [];
  const look = async (subject: string, describe: () => string | Promise<string>): Promise<boolean> => {
    try {
      findings.push({ subject, ok: true, detail: await describe() });
    } catch (error) {
      findings.push({ subject, ok: false, detail: messageOf(error) });
    }
    return findings.at(-1)!.ok;
  };

  await look("Node", () => `${process.version} on ${process.platform}-${process.arch}`);
  if (await look("Addon", () => native() && prebuildRoot())) {
    await look("CPU kernels", () => tryKernel(CPU));
    if (await look("Driver", describeDriver)) {
      for (const [ordinal, { device, name, computeCapability, totalMemory }] of devices().entries()) {
        await look(
          device,
          () =>
            `${name}, compute capability ${computeCapability.join(".")}, ${Math.round(totalMemory / 2 ** 30)} GiB`,
        );
        await look(`${device} kernels`, () => tryKernel(ordinal));
      }
    }
  }
  await look("Cache", describeCache);
  if (!isWindows) await look("libtorch", describeLibtorch);
  await look("Fetched libraries", describeNvidiaLibraries);
  await look("Hub", () =>
    isOffline() ? "offline" : `${endpoint()}, ${accessToken() ? "with a" : "no"} token`,
  );
  return findings;
}

export default (command: Command) =>
  command
    .description("check the driver, GPUs, prebuilds, cache and libraries, and say what to fix")
    .action(async (flags: OutputFlags) => {
      const findings = await examine();
      const rows = findings.map(({ subject, ok, detail }) => [
        ok ? "ok" : "FIX",
        subject,
        detail.replaceAll("\n", "\n    "),
      ]);
      printResult(flags, findings, table(rows));
      if (!findings.every(({ ok }) => ok)) process.exitCode = 1;
    });
