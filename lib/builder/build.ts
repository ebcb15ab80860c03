import { availableParallelism } from "node:os";
import { isAbsolute, join } from "node:path";
import pMap from "p-map";
import { warn } from "../hub/failures.js";
import { findVariants } from "../hub/variants/index.js";
import { checkAbi, describeViolation } from "./abi-check.js";
import { checkCapability } from "./architectures.js";
import { assembleVariant, writeFiles } from "./assemble.js";
import { checkSources, planBuild, type Tools } from "./build-plan.js";
import { type BuildStep, runStep } from "./build-step.js";
import { buildCard } from "./card.js";
import type { DescribedOps } from "./card-ops.js";
import { writeCompileCommands } from "./compile-commands.js";
import { cudaCompiler, hostCompiler } from "./compilers.js";
import { dependencyFolders } from "./dependencies.js";
import { linksOf } from "./links.js";
import { openProject, type Project, WORK_DIRECTORY } from "./project.js";
import { checkSignatures, readSignatures } from "./signature-file.js";
import { addSources, hashSources, hashUncompiledSources } from "./source-record.js";
import { selectTargets, type Target } from "./targets.js";
import { torchFramework } from "./torch-framework.js";
import { nameTorchOps } from "./torch-namespace.js";
import { tvmFfiFramework } from "./tvm-ffi-framework.js";

export interface BuildOptions {
  /** Names of variants or of back ends, or parts of names such as `torch216`. None means the default ones. */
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

async function toolsFor(
  project: Project,
  target: Target,
  common: Pick<Tools, "host" | "dependencies">,
  options: BuildOptions,
): Promise<Tools> {
  const cuda = target.cuda && (await cudaCompiler(target.cuda, common.host, options));
  const framework = await (target.torch
    ? torchFramework(target, target.torch, cuda, options)
    : tvmFfiFramework(target, cuda, options));
  const links = await linksOf(project, target, options);
  const jobs = options.jobs ?? availableParallelism();
  return { ...common, cuda, framework, links, jobs, capabilities: options.capabilities };
}

async function buildVariant(
  project: Project,
  target: Target,
  tools: Tools,
  options: BuildOptions,
): Promise<{ built: BuiltVariant; described: DescribedOps }> {
  // Hashed before they are read, so that an edit during the build makes the variant count as stale.
  const sources = await hashUncompiledSources(project, target.backend);
  addSources(
    sources,
    await hashSources(
      project.directory,
      tools.links.files.filter((path) => !isAbsolute(path)),
    ),
  );
  const declared = await readSignatures(project, target);
  const plan = planBuild(project, target, tools);
  const { link, archs } = plan;
  await writeFiles(project.directory, plan.files);
  await writeCompileCommands(project.directory, plan.compile);

  const { id, compile } = target.torch
    ? await nameTorchOps(project, target, plan, tools, sources)
    : { id: undefined, compile: plan.compile };
  const run = async (step: BuildStep, index: number) => {
    const { log, sources: read } = await runStep(step, () =>
      options.onProgress?.(`${target.name}: [${index + 1}/${compile.length + 1}] ${step.action}`),
    );
    addSources(sources, read);
    if (log) options.onProgress?.(log);
    return log !== undefined;
  };
  const ran = await pMap(compile, run, { concurrency: tools.jobs });
  await run(link, compile.length);

  const library = join(project.directory, link.output);
  const found = await tools.framework.readOps(library);
  if (declared) checkSignatures(declared, found, target);
  for (const violation of checkAbi(library)) warn(`${target.name} ${describeViolation(violation)}.`);

  const ops = [...found.keys()].sort();
  const directory = join(project.directory, "build", target.name);
  const linked = { library, id, ops, archs, signatures: declared?.data, sources };
  const { metadata, changed } = await assembleVariant(project, target, linked, directory);
  const compiled = ran.filter(Boolean).length;
  return {
    built: { variant: target.name, directory, id: metadata.id, ops, archs, compiled, changed },
    described: { ops: found, signatures: declared?.data },
  };
}

/** Loaders and `upload` take every variant that they find, and look in kernel-builder's `result/` first. */
export async function warnOfOlderBuilds(project: Project, built: readonly BuiltVariant[]): Promise<void> {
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
  const targets = selectTargets(project, options.variants);
  const dependencies = new Map<Target, string[]>();
  for (const target of targets) {
    checkSources(project, target);
    dependencies.set(target, await dependencyFolders(project, target, options));
  }
  const host = await hostCompiler(options.compiler, options);
  await writeFiles(join(project.directory, WORK_DIRECTORY), new Map([[".gitignore", "*\n"]]));

  const built: BuiltVariant[] = [];
  const described: DescribedOps[] = [];
  for (const [target, folders] of dependencies) {
    const tools = await toolsFor(project, target, { host, dependencies: folders }, options);
    const result = await buildVariant(project, target, tools, options);
    built.push(result.built);
    described.push(result.described);
  }
  await buildCard(project, described);
  await warnOfOlderBuilds(project, built);
  return built;
}
