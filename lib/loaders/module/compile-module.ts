import { resolve } from "node:path";
import { checkOptions, invalidArgument, isPlainObject } from "../../base/arguments.js";
import { KernelError, messageOf } from "../../base/errors.js";
import { toolchain } from "../../base/declaration.js";
import { type Compiled, withCache } from "./compile-cache.js";
import { chooseNvrtc, type Nvrtc, runNvrtc } from "./compile-nvrtc.js";
import type { CompileOptions } from "./compile.js";
import { deviceProperties, driverVersion, resolveGpu } from "../../runtime/device/device.js";
import { moduleBinding, type NvrtcRequest } from "./module-binding.js";
import { Module } from "./module.js";

const OPTIONS = ["names", "flags", "headers", "includeDirs", "arch", "device", "onProgress"];
/** Flags that would change the target, or read files that the cache's key misses; and what to use instead. */
const RESERVED_FLAGS = [
  [/^\s*(-I|--?include-path)/, "the includeDirs option"],
  [/^\s*(-include|--?pre-include|-use-pch|--use-pch)/, "an #include line"],
  [/^\s*(-arch|--?gpu-architecture)/, "the arch option"],
] as const;
const PROBE = "node_kernels_parameters_of";

/** NVRTC takes C strings, and refuses a byte-order mark. */
function textOf(name: string, value: unknown): string {
  if (typeof value !== "string" || value.includes("\0"))
    throw invalidArgument(name, "a string with no NUL in it", value);
  return value.replace(/^\uFEFF/, "");
}

function textsOf(name: string, values: unknown = []): string[] {
  if (!Array.isArray(values)) throw invalidArgument(name, "an array of strings", values);
  return values.map((value) => textOf(`Each of ${name}`, value));
}

function headersOf(headers: unknown = {}): Record<string, string> {
  if (!isPlainObject(headers))
    throw invalidArgument("headers", "an object of file names and contents", headers);
  return Object.fromEntries(
    Object.entries(headers).map(([name, text]) => [name, textOf(`The header ${name}`, text)]),
  );
}

function flagsOf(values: unknown): string[] {
  const flags = textsOf("flags", values);
  for (const [pattern, instead] of RESERVED_FLAGS) {
    const flag = flags.find((each) => pattern.test(each));
    if (flag) throw new KernelError("INVALID_ARGUMENT", `In place of the flag ${flag}, use ${instead}.`);
  }
  return flags.some((flag) => /^--?std\b/.test(flag)) ? flags : ["--std=c++20", ...flags];
}

/** The architectures to try in turn: a GPU that is newer than NVRTC can still run PTX. */
function architecturesOf({ arch, device }: CompileOptions): string[] {
  if (arch === undefined) {
    const sm = Number(
      deviceProperties(resolveGpu(device, "compile, unless it is given `arch`,")).computeCapability.join(""),
    );
    return [`sm_${sm}${toolchain.exactSm.includes(sm) ? "a" : ""}`, `compute_${toolchain.ptx}`];
  }
  if (typeof arch === "string" && /^(sm|compute)_\d+[af]?$/.test(arch)) return [arch];
  throw invalidArgument("arch", 'such as "sm_90" or "compute_80"', arch);
}

/**
 * Finds the parameter types of `extern "C"` kernels, whose symbols are not mangled. It instantiates a template
 * with each kernel's type, and demangles that symbol. This fails for a kernel inside a namespace, and launches
 * then check only the parameters' sizes.
 */
async function probeParameters(request: NvrtcRequest, ptx: string): Promise<Compiled["parameters"]> {
  const symbols = [...ptx.matchAll(/^(?:\.\w+ )?\.entry (?!_Z)(\w+)/gm)].map(([, symbol = ""]) => symbol);
  if (symbols.length === 0) return [];
  const probe = await runNvrtc({
    ...request,
    source: `${request.source}\n\ntemplate <class> __global__ void ${PROBE}() {}\n`,
    flags: [...request.flags, "--fdevice-syntax-only"],
    names: symbols.map((symbol) => `${PROBE}<decltype(${symbol})>`),
  });
  return probe.symbols.flatMap((instance, index) => {
    const list = /<void \((.*)\)>\(\)$/.exec(moduleBinding().demangle(instance))?.[1];
    return list === undefined ? [] : [[symbols[index]!, list] as const];
  });
}

async function compileFor([arch, ...others]: string[], base: NvrtcRequest): Promise<Compiled> {
  const request = { ...base, flags: [`--gpu-architecture=${arch}`, ...base.flags] };
  const { succeeded, log, cubin, ptx, symbols } = await runNvrtc(request);
  if (!succeeded) {
    if (others.length > 0 && log.includes("invalid value for --gpu-architecture"))
      return compileFor(others, base);
    throw new KernelError("COMPILE_FAILED", `Could not compile for ${arch}:\n${log.trim()}`);
  }
  return {
    image: cubin.length > 0 ? cubin : Buffer.from(`${ptx}\0`),
    log: log.trim(),
    names: base.names.map((name, index) => [name, symbols[index]!]),
    parameters: await probeParameters(request, ptx),
  };
}

/** An NVRTC without CUDA's headers compiles what it can, so that only a program that needs them causes a download. */
async function findingHeaders(
  nvrtc: Nvrtc,
  compileWith: (nvrtc: Nvrtc) => Promise<Compiled>,
): Promise<Compiled> {
  try {
    return await compileWith(nvrtc);
  } catch (error) {
    if (!nvrtc.withHeaders || !/(cannot|could not) open source file/.test(messageOf(error))) throw error;
    try {
      return await compileWith(nvrtc.withHeaders());
    } catch (cause) {
      if (!(cause instanceof KernelError) || cause.code === "COMPILE_FAILED") throw cause;
      const message = `${messageOf(error)}\nThe installed NVRTC has none of CUDA's headers. ${cause.message}`;
      throw new KernelError("COMPILE_FAILED", message, { cause });
    }
  }
}

export async function compileModule(text: string, options: CompileOptions): Promise<Module> {
  checkOptions("compile", options, OPTIONS);
  const source = textOf("The source", text);
  const headers = headersOf(options.headers);
  const includeDirs = textsOf("includeDirs", options.includeDirs).map((folder) => resolve(folder));
  const flags = flagsOf(options.flags);
  const names = textsOf("names", options.names);
  const architectures = architecturesOf(options);
  const nvrtc = chooseNvrtc(driverVersion());

  const compileWith = async (compiler: Nvrtc) =>
    compileFor(architectures, {
      libraries: await compiler.libraries({ onProgress: options.onProgress }),
      source,
      fileName: "source.cu",
      headerNames: Object.keys(headers),
      headers: Object.values(headers),
      flags: [...flags, ...includeDirs.map((folder) => `--include-path=${folder}`), ...compiler.flags],
      names,
    });
  const settings = [nvrtc.identity, architectures, flags, names];
  const { image, ...facts } = await withCache({ source, headers, includeDirs }, settings, () =>
    findingHeaders(nvrtc, compileWith),
  );
  return new Module(image, options.device, facts);
}
