import { checkOptions, invalidArgument } from "../base/arguments.js";
import type { Attention } from "../ops/attention/builtin.js";
import { KernelError } from "../base/errors.js";
import {
  listKernelVariants,
  resolveKernel,
  resolveLocalKernel,
  type ResolveOptions,
} from "../hub/resolve.js";
import type { ResolvedKernel, TransferOptions } from "../hub/types.js";
import type { Host } from "../hub/variants/host.js";
import { libtorchFor } from "../hub/variants/libtorch.js";
import type { WellKnownKernels } from "./torch/known/types.js";
import type { Megakernel } from "../ops/megakernel.js";
import type { VariantDecision } from "../hub/variants/choose.js";
import { loadBuiltin } from "../ops/builtins.js";
import { BUILTIN_PREFIX } from "../kernel/builtin.js";
import type { AddOne } from "../ops/add-one.js";
import { detectHost } from "./detect-host.js";
import type { Kernel } from "../kernel/kernel.js";
import { loadKernel } from "./load.js";
import { parseSignatures, type Signatures } from "../kernel/signature.js";

export interface LocalKernelOptions extends TransferOptions {
  /** What to choose a build for: the CPU, the first GPU or a given one. By default, the default device. */
  backend?: "cpu" | "cuda" | `cuda:${number}`;
  /** Signatures for the kernel's ops. They take precedence over the ones in its metadata. */
  signatures?: Signatures;
  /**
   * The libtorch for torch builds that need one: a Python environment, its `torch` folder, an unpacked libtorch
   * archive, a version to fetch such as `"2.13"`, or `"none"`. By default an installed one that fits, or else a fetched one.
   */
  libtorch?: string;
}

export interface KernelOptions extends LocalKernelOptions, ResolveOptions {}

/** The type of each kernel by its repo. Declaration files add to it. */
export interface KnownKernels {
  "builtin:add-one": AddOne;
  "builtin:attention": Attention;
  "builtin:megakernel": Megakernel;
}

type KernelOf<Repo> = Repo extends keyof KnownKernels
  ? KnownKernels[Repo]
  : Repo extends keyof WellKnownKernels
    ? WellKnownKernels[Repo]
    : Kernel;

/** A promise of a kernel. Its `run` waits for the kernel to load, then runs the main op. */
export type KernelPromise<Loaded = Kernel> = Promise<Loaded> & {
  run: Loaded extends { run: (...inputs: infer Inputs) => infer Output }
    ? (...inputs: Inputs) => Promise<Output>
    : never;
};

const LOCAL_OPTIONS = ["backend", "signatures", "libtorch", "signal", "onProgress"];
const OPTIONS = [...LOCAL_OPTIONS, "version", "revision", "trustRemoteCode"];

/** These variables can change which kernel a name resolves to, so they are part of the key of `byRequest`. */
const ENVIRONMENT = [
  "LOCAL_KERNELS",
  "KERNELS_CACHE",
  "HF_HUB_CACHE",
  "HF_HOME",
  "HF_ENDPOINT",
  "HF_HUB_OFFLINE",
  "NODE_KERNELS_LIBTORCH",
];

const byRequest = new Map<string, Kernel>();
const loaded = new Map<string, Kernel>();

function checkRequest(caller: string, name: unknown, options: LocalKernelOptions, known: string[]): void {
  if (typeof name !== "string") throw invalidArgument(`The first argument of ${caller}`, "a string", name);
  checkOptions(caller, options, known);
  if (options.signatures !== undefined)
    parseSignatures(options.signatures, "The signatures option", "INVALID_ARGUMENT");
}

function remember(kernel: Kernel): Kernel {
  loaded.set(`${kernel.repo} ${kernel.revision} ${kernel.variant}`, kernel);
  return kernel;
}

function withRun<Loaded>(promise: Promise<Kernel>): KernelPromise<Loaded> {
  const run = async (...inputs: Parameters<Kernel["run"]>) => (await promise).run(...inputs);
  return Object.assign(promise, { run }) as KernelPromise<Loaded>;
}

async function chooseAndLoad(
  resolve: (host: Host, earlier?: ResolvedKernel) => Promise<ResolvedKernel>,
  options: LocalKernelOptions,
): Promise<Kernel> {
  const host = detectHost(options.backend, options.libtorch);
  const resolved = await resolve(host);
  const { variant } = resolved;
  if (variant.abi !== "torch") return loadKernel(resolved, host, options);

  // If the process already holds a libtorch, the variant for that one has to be taken instead.
  const { withLibtorchChoice } = await import("./torch/held-libtorch.js");
  return withLibtorchChoice(host, async (narrowed) =>
    loadKernel(
      libtorchFor(variant, narrowed) ? resolved : await resolve(narrowed, resolved),
      narrowed,
      options,
    ),
  );
}

async function fetchKernel(repo: string, options: KernelOptions): Promise<Kernel> {
  if (repo.startsWith(BUILTIN_PREFIX)) return loadBuiltin(repo, options.backend);
  // A second choice stays with the first one's commit, which has already passed the trust check.
  const resolve = (host: Host, earlier?: ResolvedKernel) =>
    earlier
      ? resolveKernel(earlier.repo, host, {
          ...options,
          version: undefined,
          revision: earlier.revision,
          trustRemoteCode: true,
        })
      : resolveKernel(repo, host, options);
  return chooseAndLoad(resolve, options);
}

async function findKernel(repo: string, options: KernelOptions): Promise<Kernel> {
  checkRequest("getKernel", repo, options, OPTIONS);
  const { version, revision, backend, trustRemoteCode, signatures, libtorch, signal } = options;
  const surroundings = repo.startsWith(BUILTIN_PREFIX)
    ? []
    : [process.cwd(), ...ENVIRONMENT.map((name) => process.env[name])];
  const request = JSON.stringify(
    [repo, version, revision, backend, trustRemoteCode, signatures, libtorch, surroundings],
    (_, value: unknown) =>
      typeof value === "bigint" || Number.isNaN(value) ? `${typeof value} ${String(value)}` : value,
  );
  let kernel = signal?.aborted ? undefined : byRequest.get(request);
  if (!kernel) byRequest.set(request, (kernel = remember(await fetchKernel(repo, options))));
  return kernel;
}

/**
 * Loads `owner/name` from the Hub, or `builtin:NAME`. With no version or revision it takes the pin in
 * `kernels.lock`, else the highest version, else `main`. Asking again gives the same kernel at once.
 */
export function getKernel<Repo extends string>(
  repo: Repo,
  options: KernelOptions = {},
): KernelPromise<KernelOf<Repo>> {
  return withRun(findKernel(repo, options));
}

/** Loads a kernel from a project folder, its `build` folder, or one variant's folder. */
export function getLocalKernel(directory: string, options: LocalKernelOptions = {}): KernelPromise {
  const load = async () => {
    checkRequest("getLocalKernel", directory, options, LOCAL_OPTIONS);
    return remember(await chooseAndLoad((host) => resolveLocalKernel(directory, host), options));
  };
  return withRun(load());
}

/** A kernel's builds, best first, each refused one with its reason. Fetches no binary. */
export async function getKernelVariants(
  repo: string,
  options: KernelOptions = {},
): Promise<VariantDecision[]> {
  checkRequest("getKernelVariants", repo, options, OPTIONS);
  if (!repo.startsWith(BUILTIN_PREFIX))
    return listKernelVariants(repo, detectHost(options.backend, options.libtorch), options);
  try {
    return [{ name: (await loadBuiltin(repo, options.backend)).variant, accepted: true }];
  } catch (error) {
    if (
      !(error instanceof KernelError) ||
      !["NO_DEVICE", "NO_PREBUILD", "DEVICE_MISMATCH"].includes(error.code)
    )
      throw error;
    return [{ name: repo, accepted: false, reason: error.message }];
  }
}

/** Whether a kernel has a build for this machine. */
export async function hasKernel(repo: string, options: KernelOptions = {}): Promise<boolean> {
  return (await getKernelVariants(repo, options)).some(({ accepted }) => accepted);
}

/** The kernels that this thread has loaded. */
export function getLoadedKernels(): Kernel[] {
  return [...loaded.values()];
}
