// `node-kernels export`: traces a project's export.py, and links the result into a tvm-ffi variant.
import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import * as v from "valibot";
import { isWindows, packageRoot } from "../../base/declaration.js";
import { parseDocument } from "../../base/document.js";
import { KernelError } from "../../base/errors.js";
import { warn } from "../../hub/failures.js";
import { parseSignatures, type Signatures, SIGNATURES_FORMAT } from "../../kernel/signature.js";
import { ensurePackages } from "../../toolchain/packages.js";
import { ensureCudaRuntime, ensureTvmFfi } from "../../toolchain/tools.js";
import { checkAbi, describeViolation } from "../abi-check.js";
import { assembleVariant, writeFiles } from "../assemble.js";
import { type BuildOptions, type BuiltVariant, warnOfOlderBuilds } from "../build.js";
import { readProjectFile } from "../build-config.js";
import { GLIBC_PARTS, HOST_FLAGS, LINK_FLAGS } from "../build-plan.js";
import { runTool } from "../build-step.js";
import { buildCard } from "../card.js";
import { hostCompiler } from "../compilers.js";
import { declarationFile } from "../declarations.js";
import { invalidProject, type Project, readProject, WORK_DIRECTORY } from "../project.js";
import { checkSignatures } from "../signature-file.js";
import { hashSources, hashUncompiledSources } from "../source-record.js";
import { selectTargets, type Target } from "../targets.js";
import { type Case, casesOf, examplesSchema, withAlignment } from "./cases.js";
import { selectGpus } from "./gpus.js";
import { cuteFunctionsOf, launcherSource } from "./launcher.js";
import { noticeOf } from "./notice.js";
import { type Trace, traceCases, type TraceOptions } from "./trace.js";

export type ExportOptions = Omit<BuildOptions, "variants"> & TraceOptions;

const ENTRY = "export.py";
const SIGNATURE = "signature.json";
const WORK = `${WORK_DIRECTORY}/export`;

const signatureSchema = v.looseObject({
  ops: v.pipe(v.record(v.string(), v.looseObject({ examples: examplesSchema })), v.minEntries(1)),
});

async function readCases({ directory }: Project): Promise<{ signatures: Signatures; cases: Case[] }> {
  const path = join(directory, SIGNATURE);
  const text = await readProjectFile(path);
  if (text === undefined || !existsSync(join(directory, ENTRY))) {
    throw new KernelError(
      "INVALID_PROJECT",
      `${directory} needs ${ENTRY}, with a function for each op, and signature.json, with their arguments and ` +
        "example sizes. `node-kernels init --triton` writes a project that has both.",
    );
  }
  const file = parseDocument(Buffer.from(text), JSON.parse, signatureSchema, path, "INVALID_PROJECT");
  const entries = Object.entries(file.ops).map(([op, entry]) => [op, { ...entry, examples: undefined }]);
  const plain: unknown = JSON.parse(JSON.stringify({ ...file, ops: Object.fromEntries(entries) as object }));
  const data: Signatures = { format: SIGNATURES_FORMAT, ...parseSignatures(plain, path, "INVALID_PROJECT") };
  checkSignatures({ path, data }, new Map(Object.keys(data.ops).map((op) => [op, {}])), {
    name: ENTRY,
    backend: "cuda",
  });
  const cases = Object.entries(data.ops).flatMap(([op, { parameters }]) =>
    casesOf(op, parameters, file.ops[op]!.examples),
  );
  return { signatures: withAlignment(data), cases };
}

/** Machine code runs on any driver of its compiler's major CUDA version, so that alone decides the variant. */
function targetOf(project: Project, traces: readonly Trace[]): Target {
  const major = Math.max(...traces.map(({ cudaMajor }) => cudaMajor));
  const cuda = { ...project.general.cuda, minver: undefined, maxver: undefined };
  const general = { ...project.general, backends: ["cuda" as const], cuda };
  const target = selectTargets({ ...project, general, framework: "tvm-ffi" }).find(
    (each) => each.cuda![0] === major,
  );
  if (target) return target;
  throw new KernelError("NO_TOOLCHAIN", `The kernels were compiled for CUDA ${major}. Update node-kernels.`);
}

/** Compiles the launcher, and gives the library's path. It needs no CUDA runtime, since it calls the driver. */
async function link(
  project: Project,
  target: Target,
  source: string,
  traces: Trace[],
  options: ExportOptions,
) {
  const host = await hostCompiler(options.compiler, options);
  const [tvmFfi, cuda] = [await ensureTvmFfi(options), await ensureCudaRuntime(undefined, options)];
  const objects = cuteFunctionsOf(traces).map((name) => `${WORK}/${name}.o`);
  if (objects.length > 0) {
    // CuTe DSL's licence does not let a variant carry this runtime, so the loader fetches it from NVIDIA's wheel.
    const [major] = target.cuda!;
    const folder = await ensurePackages(`cute_dsl_runtime${major}`, options);
    objects.push(join(folder, `nvidia_cutlass_dsl/cu${major}/lib/libcute_dsl_runtime.so`));
  }
  await writeFile(join(project.directory, WORK, "launcher.cc"), source);
  const includes = [join(packageRoot, "include"), tvmFfi.includeDir, cuda.includeDir];
  const args = [
    ...[
      "-std=c++20",
      "-O2",
      "-fvisibility=hidden",
      ...HOST_FLAGS,
      ...includes.map((folder) => `-I${folder}`),
    ],
    ...[...LINK_FLAGS, `${WORK}/launcher.cc`, ...objects, ...host.runtime],
    ...[join(tvmFfi.libraryDir, "libtvm_ffi.so"), ...GLIBC_PARTS, "-o", `${WORK}/library.so`],
  ];
  await runTool("compile the launcher", host.path, args, { cwd: project.directory });
  const library = join(project.directory, WORK, "library.so");
  for (const violation of checkAbi(library)) warn(`${target.name} ${describeViolation(violation)}.`);
  return library;
}

/** Exports a project into `build/`, as one variant with code for each GPU. A failure leaves the last one in place. */
export async function exportProject(path: string, options: ExportOptions = {}): Promise<BuiltVariant> {
  if (isWindows) throw new KernelError("NO_TOOLCHAIN", "Kernels can be exported only on Linux or in WSL 2.");
  const gpus = selectGpus(options.capabilities);
  const project = await readProject(path);
  const { directory, general } = project;
  if (project.framework !== "torch-noarch")
    throw invalidProject(directory, "only a [torch-noarch] project is exported. Run `node-kernels build`.");
  // Hashed before they are read, so that an edit during the export makes the variant count as stale.
  const known = {
    ...(await hashUncompiledSources(project, "cuda")),
    ...(await hashSources(directory, [ENTRY, SIGNATURE])),
  };
  const { signatures, cases } = await readCases(project);

  const archs = gpus.map(({ capability }) => capability);
  options.onProgress?.(
    `Tracing ${cases.length} ${cases.length === 1 ? "case" : "cases"} for ${archs.join(", ")}`,
  );
  await writeFiles(join(directory, WORK_DIRECTORY), new Map([[".gitignore", "*\n"]]));
  const { traces, packages } = await traceCases(project, cases, gpus, join(directory, WORK), options);
  for (const note of new Set(traces.flatMap(({ notes }) => notes))) warn(note);
  const sources = {
    ...(await hashSources(directory, new Set(traces.flatMap((trace) => trace.sources)))),
    ...known,
  };

  const target = targetOf(project, traces);
  options.onProgress?.(`${target.name}: compile the launcher`);
  const library = await link(project, target, launcherSource(signatures, traces, WORK), traces, options);

  const ops = Object.keys(signatures.ops).sort();
  const folder = join(directory, "build", target.name);
  const linked = {
    library,
    ops,
    archs,
    signatures,
    sources,
    notice: await noticeOf(project, traces, packages),
  };
  const { metadata, changed } = await assembleVariant(project, target, linked, folder);
  const built = {
    variant: target.name,
    directory: folder,
    id: metadata.id,
    ops,
    archs,
    compiled: 1,
    changed,
  };
  const declared = new Map(ops.map((op) => [op, {}]));
  await buildCard(project, [{ ops: declared, signatures }]);
  const types = declarationFile(general.hub["repo-id"] ?? general.name, { ops: declared }, signatures);
  await writeFile(join(directory, "build", `${general.name}.kernel.d.ts`), types);
  await warnOfOlderBuilds(project, [built]);
  return built;
}
