// Runs python/node_kernels_export, which traces the author's functions and compiles their kernels.
import { mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import which from "which";
import { packageRoot } from "../../base/declaration.js";
import { KernelError } from "../../base/errors.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import { runTool } from "../build-step.js";
import type { Project } from "../project.js";
import { pythonDirectory } from "../python-package.js";
import { renderTemplate } from "../templates.js";
import type { Case } from "./cases.js";
import type { Expression } from "./expression.js";
import type { Gpu } from "./gpus.js";

/** A place in one of the trace's buffers. The offset is in bytes. */
export interface Address {
  readonly buffer: number;
  readonly offset: Expression;
}

/** `type` is Triton's name for it, such as `i32` or `fp32`. */
export interface Scalar {
  readonly type: string;
  readonly value: Expression;
}

export interface View extends Address {
  readonly dtype: DType;
  readonly shape: readonly Expression[];
  readonly strides: readonly Expression[];
}

/** A compiled Triton kernel. */
export interface Build {
  /** It may run only if all of these are multiples of 16. The last build of a launch has none. */
  readonly multiples: readonly Expression[];
  /** The file's name, without `.cubin`. */
  readonly cubin: string;
  readonly name: string;
  readonly threads: number;
  readonly sharedBytes: number;
  readonly clusterSize: number;
  readonly cooperative: boolean;
  /** Whether it uses programmatic dependent launch. */
  readonly dependent: boolean;
}

export interface TritonLaunch {
  readonly grid: readonly Expression[];
  readonly builds: readonly Build[];
  readonly arguments: readonly (Address | Scalar)[];
}

export interface CuteCall {
  /** The name of a tvm-ffi function, and of its object file without `.o`. */
  readonly function: string;
  readonly arguments: readonly (View | Scalar | { readonly type: "none" | "stream" })[];
}

export interface Trace {
  readonly gpu: Gpu;
  readonly case: Case;
  /** The function takes the same steps for all arguments that meet these. */
  readonly guards: readonly Expression[];
  /** One with no `argument` is scratch memory. */
  readonly buffers: readonly { index: number; bytes: Expression; argument?: string }[];
  readonly steps: readonly (TritonLaunch | CuteCall)[];
  readonly notes: readonly string[];
  /** Of the newest compiler that made the steps' code. */
  readonly cudaMajor: number;
  /** The project's own files among the Python modules that were loaded. */
  readonly sources: readonly string[];
}

/** An installed package whose code was compiled into a kernel. */
export interface PythonPackage {
  readonly name: string;
  readonly version?: string;
  readonly licence?: string | null;
  /** Of its licence files. */
  readonly texts: readonly string[];
}

export interface TraceOptions {
  /** By default, `python3`. */
  readonly python?: string;
  readonly jobs?: number;
}

const environment = () => ({
  ...process.env,
  PYTHONPATH: [join(packageRoot, "python"), process.env.PYTHONPATH].filter(Boolean).join(delimiter),
  PYTHONDONTWRITEBYTECODE: "1",
  // The result must not depend on this machine's GPU.
  CUDA_VISIBLE_DEVICES: "",
  TORCHDYNAMO_DISABLE: "1",
  TRITON_INTERPRET: "0",
  // Line information would hold the author's paths.
  TRITON_DISABLE_LINE_INFO: "1",
  CUTE_DSL_ENABLE_TVM_FFI: "1",
});

/** Traces each case for each GPU. Their device code is left in `work`, which is emptied first. */
export async function traceCases(
  project: Project,
  cases: readonly Case[],
  gpus: readonly Gpu[],
  work: string,
  { python = "python3", jobs = availableParallelism() }: TraceOptions,
): Promise<{ traces: Trace[]; packages: PythonPackage[] }> {
  const program = await which(python, { nothrow: true });
  if (!program) {
    const message = `There is no Python ${JSON.stringify(python)}. Give --python one that has torch and triton.`;
    throw new KernelError("NO_TOOLCHAIN", message);
  }
  await rm(work, { recursive: true, force: true });
  await mkdir(work, { recursive: true });
  const tasks = gpus.flatMap((gpu) =>
    cases.map((each, index) => ({
      gpu,
      case: each,
      label: `${each.label} for compute capability ${gpu.capability}`,
      output: join(work, `${gpu.sm}-${index}.json`),
    })),
  );
  const [jobFile, opsFile, packagesFile] = [
    join(work, "job.json"),
    join(work, "_ops.py"),
    join(work, "packages.json"),
  ];
  const { directory, moduleName: module } = project;
  const packageFolder = dirname(pythonDirectory(project));
  await writeFile(opsFile, await renderTemplate("python/torch-noarch/_ops.py", { id: `_${module}` }));
  const job = {
    project: directory,
    packageFolder,
    module,
    opsFile,
    packagesFile,
    work,
    tasks,
    processes: jobs,
  };
  await writeFile(jobFile, JSON.stringify(job));
  const args = ["-m", "node_kernels_export", jobFile];
  await runTool("trace export.py", resolve(program), args, { cwd: directory, env: environment() });
  const read = async <T>(path: string) => JSON.parse(await readFile(path, "utf8")) as T;
  const traces = tasks.map(async (task) => ({ ...task, ...(await read<Trace>(task.output)) }));
  return { traces: await Promise.all(traces), packages: await read(packagesFile) };
}
