import { createHash } from "node:crypto";
import { realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { extname, isAbsolute, join, normalize, relative, resolve } from "node:path";
import { DEFAULT_CAPABILITIES, gencodeFlags, knownCapabilities, sortCapabilities } from "./architectures.js";
import type { KernelConfig } from "./build-config.js";
import type { BuildStep } from "./build-step.js";
import { checkNvccArguments, type CudaCompiler, type HostCompiler } from "./compilers.js";
import type { Framework } from "./framework.js";
import type { Links } from "./links.js";
import { pathMapFlags } from "./path-map.js";
import { checkPaths, invalidProject, type Project, WORK_DIRECTORY } from "./project.js";
import { kernelsOf, type Target } from "./targets.js";

export interface Tools {
  readonly host: HostCompiler;
  readonly cuda?: CudaCompiler;
  readonly framework: Framework;
  /** The include folders of libraries such as CUTLASS. */
  readonly dependencies: readonly string[];
  /** The further libraries that the project links. */
  readonly links: Links;
  readonly jobs: number;
  /** For CUDA kernels that name no capabilities of their own. */
  readonly capabilities?: readonly string[];
}

export interface CompileStep extends BuildStep {
  /** The file that it compiles, as its arguments name it. */
  readonly source: string;
}

export interface BuildPlan {
  /** Files that the steps need, by path relative to the project. */
  readonly files: ReadonlyMap<string, string>;
  readonly compile: readonly CompileStep[];
  readonly link: BuildStep;
  /** The compute capabilities that the library will hold code for. */
  readonly archs: readonly string[];
}

/** A table of `build.toml` that lists sources. */
interface Component {
  readonly key: string;
  readonly config: KernelConfig | Project["binding"];
}

const CXX_EXTENSIONS = [".cc", ".cpp", ".cxx", ".c++"];
const COMMON_FLAGS = ["-O3", "-DNDEBUG"];
// Without -fno-gnu-unique, two kernels in one process would share the static variables of inline functions.
export const HOST_FLAGS = ["-fPIC", "-fno-gnu-unique", "-fvisibility-inlines-hidden"];
export const LINK_FLAGS = [
  "-shared",
  "-s",
  "-pthread",
  "-Wl,--no-undefined,--as-needed,-Bsymbolic,--exclude-libs,ALL",
];
// Before glibc 2.34, these parts of it were libraries of their own.
export const GLIBC_PARTS = ["-ldl", "-lrt"];

const isCuda = (path: string) => extname(path) === ".cu";

/** Prefixes a path that a compiler would take for an option (`-x`) or a response file (`@x`). */
const operand = (path: string) => (/^[-@]/.test(path) ? `./${path}` : path);

/** A path inside the project is made relative, which is how `runStep` tells the project's files from others. */
function shortPath(project: Project, path: string): string {
  const inside = relative(project.directory, resolve(project.directory, path));
  return inside.startsWith("..") ? normalize(path) : inside;
}

const shortHash = (text: string) => createHash("sha256").update(text).digest("hex").slice(0, 16);

export function componentsOf(project: Project, target: Target): Component[] {
  const kernels = kernelsOf(project, target).map(([name, config]) => ({ key: `kernel.${name}`, config }));
  return [{ key: project.framework, config: project.binding }, ...kernels];
}

/** Checks the paths that `build.toml` lists for a variant. This runs before any tool is downloaded. */
export function checkSources(project: Project, target: Target): void {
  for (const { key, config } of componentsOf(project, target)) {
    checkPaths(project, `${key}.src`, config.src, "file");
    checkPaths(project, `${key}.include`, config.include, "folder");
    const cudaFile = config.src.find(isCuda);
    if (cudaFile && !target.cuda) {
      throw invalidProject(
        project.directory,
        `${key}.src names ${cudaFile}, which the cpu variant cannot use. List it under a kernel whose backend is "cuda".`,
      );
    }
  }
}

function capabilitiesOf(
  project: Project,
  { key, config }: Component,
  tools: Tools,
  cuda: CudaCompiler,
): string[] {
  const own = "cuda-capabilities" in config ? config["cuda-capabilities"] : undefined;
  const wanted = own ?? tools.capabilities ?? DEFAULT_CAPABILITIES;
  const known = knownCapabilities(wanted, cuda.architectures);
  if (known.length > 0) return known;
  throw invalidProject(
    project.directory,
    `${key} is for the capabilities [${wanted.join(", ")}], and ${cuda.path} knows none of them. ` +
      "Add one that it knows, or set cuda-minver.",
  );
}

/** The commands that make a variant's library. They run in the project's folder. */
export function planBuild(project: Project, target: Target, tools: Tools): BuildPlan {
  const { directory, general, moduleName } = project;
  const { host, cuda, framework, links } = tools;
  const work = join(WORK_DIRECTORY, target.name);
  const components = componentsOf(project, target);
  // The file is named after its contents, so that a change in them is a change in the commands.
  const pathMap = pathMapFlags(directory, tools.dependencies);
  const pathMapFile = join(work, `${shortHash(pathMap)}.flags`);
  const hostFlags = [...HOST_FLAGS, `@${pathMapFile}`];
  const shared = [
    ...COMMON_FLAGS,
    `-D${target.backend.toUpperCase()}_KERNEL`,
    `-D${framework.nameMacro}=_${moduleName}_${target.backend}_v${general.version}`,
    ...framework.flags,
    ...links.includeFlags,
    ...tools.dependencies.map((folder) => `-I${folder}`),
  ];

  // With fewer CUDA files than cores, nvcc uses the spare cores to compile a file's architectures in parallel.
  const cudaFiles = components.flatMap(({ config }) => config.src.filter(isCuda));
  const threads = Math.max(1, Math.floor(tools.jobs / cudaFiles.length));
  const archs: string[] = [];
  const compile = new Map<string, CompileStep>();
  for (const component of components) {
    const { src, include, "cxx-flags": cxxFlags, ...config } = component.config;
    const folders = include.map((folder) => shortPath(project, folder));
    const flags = [...shared, ...folders.map((folder) => `-I${isAbsolute(folder) ? folder : `./${folder}`}`)];
    for (const source of src.map((path) => shortPath(project, path))) {
      const output = join(work, `${shortHash(source)}.o`);
      const step = { action: `compile ${source}`, directory, output, source: operand(source) };
      const input = ["-c", step.source];
      if (cuda && isCuda(source)) {
        const capabilities = capabilitiesOf(project, component, tools, cuda);
        archs.push(...capabilities);
        const own = "cuda-flags" in config ? config["cuda-flags"] : [];
        const forHost = ["-ccbin", host.path, `-Xcompiler=${hostFlags.join()}`];
        const args = [
          ...flags,
          ...framework.cudaFlags,
          ...forHost,
          ...gencodeFlags(capabilities),
          ...own,
          ...input,
        ];
        checkNvccArguments([realpathSync(resolve(directory, source)), tmpdir(), ...args]);
        compile.set(source, { ...step, program: cuda.path, args, tuning: [`--threads=${threads}`] });
      } else if (CXX_EXTENSIONS.includes(extname(source))) {
        const args = [...flags, ...hostFlags, ...(cuda?.includeFlags ?? []), ...cxxFlags, ...input];
        compile.set(source, { ...step, program: host.path, args });
      }
    }
  }
  if (compile.size === 0) {
    throw invalidProject(directory, `no src list has a C++ or CUDA file for the ${target.backend} back end.`);
  }

  const objects = [...compile.values()].map(({ output }) => output);
  const link = {
    action: "link",
    directory,
    program: host.path,
    // The C++ runtime comes before libtorch, which exports its own copies of some of the runtime's functions.
    args: [
      ...LINK_FLAGS,
      ...objects,
      ...links.flags,
      ...host.runtime,
      ...framework.libraries,
      ...GLIBC_PARTS,
    ],
    inputs: [...objects, ...links.files],
    output: join(work, "library.so"),
  };
  const files = new Map([[pathMapFile, pathMap]]);
  return { files, compile: [...compile.values()], link, archs: sortCapabilities(archs) };
}
