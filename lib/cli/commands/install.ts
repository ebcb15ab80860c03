import { type Command, Option } from "commander";
import { hostPlatform, platformOf, toolchain } from "../../base/declaration.js";
import { KernelError } from "../../base/errors.js";
import { fetchableNccl } from "../../distributed/nccl.js";
import { cudaMajorUpTo, type Fetchable, fetchSets } from "../../loaders/torch/libtorch/fetch-sets.js";
import { fetchableOf, NVIDIA_LIBRARIES } from "../../loaders/torch/libtorch/nvidia-libraries.js";
import { fetchableLibtorch } from "../../loaders/torch/pinned-libtorch.js";
import { driverVersion } from "../../runtime/device/device.js";
import { pinnedLibtorches } from "../../toolchain/libtorch.js";
import { packagesDirectory } from "../../toolchain/packages.js";
import { type OutputFlags, printResult, table, withTransferProgress } from "../common/output.js";

interface Flags extends OutputFlags {
  backend?: "cpu" | "cuda";
  cuda?: string;
  cpu?: string;
}

const CUDA_MAJORS = toolchain.cuda.map(({ version }) => version[0]);
const NAMES = ["libtorch", "libtorch@X.Y", "nccl", ...NVIDIA_LIBRARIES.map(({ name }) => name)].join(", ");

/** The newest CUDA that the driver runs. With no driver, as when an image is built, the newest of all. */
const cudaMajor = ({ cuda }: Flags) =>
  cudaMajorUpTo(cuda ? Number(cuda) : (driverVersion()?.[0] ?? Infinity));

function chooseLibtorch(version: string | undefined, platform: string, flags: Flags): Fetchable {
  const cuda = flags.backend ? flags.backend === "cuda" : Boolean(flags.cuda ?? driverVersion());
  const fitting = pinnedLibtorches(platform).filter((each) => !cuda || each.cuda[0] <= cudaMajor(flags));
  const chosen = fitting.find((each) => version === undefined || each.version.join(".") === version);
  if (chosen) return fetchableLibtorch(chosen.version, cuda);
  const target = cuda ? `${platform} and CUDA ${cudaMajor(flags)}` : platform;
  const versions = fitting.map((each) => each.version.join(".")).join(", ") || "none";
  throw new KernelError("INVALID_ARGUMENT", `The versions of libtorch for ${target} are: ${versions}.`);
}

function choose(name: string, platform: string, flags: Flags): Fetchable {
  const libtorch = /^libtorch(?:@(.*))?$/.exec(name);
  if (libtorch) return chooseLibtorch(libtorch[1], platform, flags);
  if (name === "nccl") return fetchableNccl(cudaMajor(flags));
  const library = NVIDIA_LIBRARIES.find((each) => each.name === name);
  if (library) return fetchableOf(library, cudaMajor(flags));
  throw new KernelError(
    "INVALID_ARGUMENT",
    `There is no library "${name}" to install. Choose from: ${NAMES}.`,
  );
}

async function install(names: string[], flags: Flags): Promise<void> {
  const platform = flags.cpu ? platformOf(flags.cpu) : hostPlatform;
  const libraries = names.map((name) => choose(name, platform, flags));
  await withTransferProgress(async (onProgress) => {
    for (const library of libraries) await fetchSets(library, { platform, onProgress });
  });
  const installed = libraries.flatMap(({ title, sets }) =>
    sets.map((set) => ({ library: title, directory: packagesDirectory(set, platform) })),
  );
  printResult(flags, installed, table(installed.map(({ library, directory }) => [library, directory])));
}

export default (command: Command) =>
  command
    .description("fetch libraries ahead of time that are otherwise fetched on first use")
    .argument("<library...>", NAMES)
    .optionsGroup("The machine to fetch for (default: this one):")
    .addOption(new Option("--backend <name>", "cpu leaves out libtorch's CUDA part").choices(["cuda", "cpu"]))
    .addOption(new Option("--cuda <major>", "its driver's CUDA version").choices(CUDA_MAJORS.map(String)))
    .addOption(new Option("--cpu <name>", "its processor").choices(["x86_64", "aarch64"]))
    .optionsGroup("Options:")
    .action(install);
