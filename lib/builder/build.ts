import { availableParallelism } from "node:os";
import { join } from "node:path";
import pMap from "p-map";
import { KernelError } from "../base/errors.js";
import { warn } from "../hub/failures.js";
import { exportedOps } from "../loaders/tvm-ffi.js";
import { findVariants } from "../hub/variants/index.js";
import { checkAbi, describeViolation } from "./abi-check.js";
import { checkCapability } from "./architectures.js";
import { assembleVariant, writeFiles } from "./assemble.js";
import { checkSources, planBuild, type Tools } from "./build-plan.js";
import { type BuildStep, runStep } from "./build-step.js";
import { buildCard } from "./card.js";
import { cudaCompiler, hostCompiler } from "./compilers.js";
import { dependencyFolders } from "./dependencies.js";
import { openProject, type Project, WORK_DIRECTORY } from "./project.js";
import { checkSignatures, readSignatures } from "./signature-file.js";
import { hashUncompiledSources } from "./source-record.js";
import { selectTargets, type Target } from "./targets.js";

export interface BuildOptions {
  /** Names of variants or of back ends. None means all. */
  readonly variants?: readonly string[];
  /** Compute capabilities for the CUDA kernels that name none of their own. */
  readonly capabilities?: readonly string[];
  /** A C++ compiler to use in place of the pinned one. */
  readonly compiler?: string;
  readonly jobs?: number;
  /** Receives a line of text for each download, build step and compiler warning. */
  readonly onProgress?: (message: string) => void;
}

export interface BuiltVariant {
  readonly variant: string;
  readonly directory: string;
  readonly id: string;
  readonly ops: readonly string[];
  readonly archs: readonly string[];
  /** The number of source files that had to be compiled. */
  readonly compiled: number;
  readonly changed: boolean;
}

function opsOf(library: string, target: Target): string[] {
  const ops = exportedOps(library);
  if (ops.length > 0) return ops.sort();
  throw new KernelError(
    "INVALID_PROJECT",
    `${target.name} exports no op. Add TVM_FFI_DLL_EXPORT_TYPED_FUNC(name, function) to one of its sources.`,
  );
}

async function buildVariant(
  project: Project,
  target: Target,
  tools: Pick<Tools, "host" | "dependencies">,
  options: BuildOptions,
): Promise<BuiltVariant> {
  const report = (message: string) => options.onProgress?.(`${target.name}: ${message}`);
  // Hashed before they are read, so that an edit during the build makes the variant count as stale.
  const sources = await hashUncompiledSources(project, target.backend);
  const declared = await readSignatures(project, target);
  const jobs = options.jobs ?? availableParallelism();
  const cuda = target.cuda && (await cudaCompiler(target.cuda, options));
  const { files, compile, link, archs } = planBuild(project, target, {
    ...tools,
    jobs,
    cuda,
    capabilities: options.capabilities,
  });

  await writeFiles(project.directory, files);
  const run = async (step: BuildStep, index: number) => {
    const { log, sources: read } = await runStep(step, () =>
      report(`[${index + 1}/${compile.length + 1}] ${step.action}`),
    );
    // If two steps read different states of one header, neither hash describes the library.
    for (const [path, hash] of Object.entries(read))
      sources[path] = (sources[path] ?? hash) === hash ? hash : "";
    if (log) options.onProgress?.(log);
    return log !== undefined;
  };
  const ran = await pMap(compile, run, { concurrency: jobs });
  await run(link, compile.length);

  const library = join(project.directory, link.output);
  const ops = opsOf(library, target);
  if (declared) checkSignatures(declared, ops, target);
  for (const violation of checkAbi(library)) warn(`${target.name} ${describeViolation(violation)}.`);

  const directory = join(project.directory, "build", target.name);
  const linked = { library, ops, archs, signatures: declared?.data, sources };
  const { metadata, changed } = await assembleVariant(project, target, linked, directory);
  const compiled = ran.filter(Boolean).length;
  return { variant: target.name, directory, id: metadata.id, ops, archs, compiled, changed };
}

/** Loaders and `upload` take every variant that they find, and look in kernel-builder's `result/` first. */
async function warnOfOlderBuilds(project: Project, built: readonly BuiltVariant[]): Promise<void> {
  const { directory, names } = await findVariants(project.directory);
  const older = names
    .map((name) => join(directory, name))
    .filter((path) => built.every((variant) => variant.directory !== path));
  if (older.length > 0 && built.some(({ changed }) => changed)) {
    warn(
      `Not built now, but still used by loaders and by upload: ${older.join(", ")}. Rebuild or delete them.`,
    );
  }
}

/** Builds variants into the project's `build/`. A variant that fails leaves its last good build in place. */
export async function buildProject(path: string, options: BuildOptions = {}): Promise<BuiltVariant[]> {
  for (const capability of options.capabilities ?? []) checkCapability(capability);
  const project = await openProject(path);
  const targets = selectTargets(project, options.variants ?? []);
  const dependencies = new Map<Target, string[]>();
  for (const target of targets) {
    checkSources(project, target);
    dependencies.set(target, await dependencyFolders(project, target, options));
  }
  const host = await hostCompiler(options.compiler, options);
  await writeFiles(join(project.directory, WORK_DIRECTORY), new Map([[".gitignore", "*\n"]]));

  const built: BuiltVariant[] = [];
  for (const [target, folders] of dependencies) {
    built.push(await buildVariant(project, target, { host, dependencies: folders }, options));
  }
  await buildCard(project, [...new Set(built.flatMap(({ ops }) => ops))]);
  await warnOfOlderBuilds(project, built);
  return built;
}
