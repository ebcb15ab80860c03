import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { parse } from "smol-toml";
import * as v from "valibot";
import { KernelError, messageOf } from "../base/errors.js";

/** A table that refuses unknown keys, as kernel-builder does, and lists the known ones. */
function table<const Entries extends v.ObjectEntries>(entries: Entries) {
  return v.strictObject(entries, (issue) => {
    if (issue.expected === "never") return `unknown key; expected one of ${Object.keys(entries).join(", ")}`;
    return issue.expected === "Object" ? `expected a table, found ${issue.received}` : "missing";
  });
}

const strings = v.array(v.string());
const list = v.optional(strings, []);
const natural = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
const dotted = v.pipe(v.string(), v.regex(/^\d+(\.\d+)*$/, 'expected a version such as "12.8"'));
const version = v.optional(dotted);
const backend = v.picklist(["cann", "cpu", "cuda", "metal", "neuron", "rocm", "tpu", "xpu"]);
const gitUrl = v.optional(
  v.pipe(v.string(), v.regex(/^[^\s:]+:\S+$/, "expected the URL of a git repository")),
);

export const KERNEL_NAME = /^[a-z][-a-z0-9]*[a-z0-9]$/;
export const KERNEL_NAME_RULE =
  "two or more lower-case letters, digits and dashes, starting with a letter and not ending in a dash";
export const CAPABILITY = /^(\d+)\.(\d)([af]?)(\+PTX)?$/;
export const describeBadCapability = (text: string) =>
  `${JSON.stringify(text)} is not a compute capability such as "8.0", "9.0a" or "12.0+PTX"`;

const kernelDependency = v.pipe(
  table({ "repo-id": v.string(), version: v.optional(natural), revision: v.optional(v.string()) }),
  v.check(
    (entry) => (entry.version === undefined) !== (entry.revision === undefined),
    "expected exactly one of version and revision",
  ),
);
const dependencies = { "python-depends": list, "kernel-depends": v.optional(v.array(kernelDependency), []) };

const general = table({
  name: v.pipe(v.string(), v.regex(KERNEL_NAME, `expected ${KERNEL_NAME_RULE}`)),
  version: natural,
  // A file with no edition is older, and its keys are a subset of edition 5's.
  edition: v.optional(v.picklist([5, 6])),
  license: v.string(),
  upstream: gitUrl,
  source: gitUrl,
  backends: v.array(backend),
  "build-layout": v.optional(v.picklist(["files", "zip"])),
  ...dependencies,
  hub: v.optional(table({ "repo-id": v.optional(v.string()), branch: v.optional(v.string()) }), {}),
  cuda: v.optional(table({ minver: version, maxver: version, ...dependencies }), {}),
  neuron: v.optional(table(dependencies)),
  tpu: v.optional(table(dependencies)),
  xpu: v.optional(table(dependencies)),
});

const sources = { src: strings, include: list, "cxx-flags": list };
const component = { ...sources, depends: list };
const capability = v.pipe(
  v.string(),
  v.regex(CAPABILITY, (issue) => describeBadCapability(issue.input)),
);

const kernel = v.variant("backend", [
  table({ backend: v.literal("cpu"), ...component }),
  table({
    backend: v.literal("cuda"),
    ...component,
    "cuda-capabilities": v.optional(v.array(capability)),
    "cuda-flags": list,
    "cuda-minver": version,
  }),
  table({ backend: v.literal("metal"), ...component }),
  table({ backend: v.literal("rocm"), ...component, "rocm-archs": list, "hip-flags": list }),
  table({ backend: v.literal("xpu"), ...component, "sycl-flags": list }),
]);

const torch = table({
  ...sources,
  src: list,
  pyext: list,
  minver: version,
  maxver: version,
  "stable-abi": v.optional(
    v.union(
      [dotted, v.record(backend, dotted)],
      'expected a version such as "2.10", or one for each back end',
    ),
  ),
});

const schema = table({
  general,
  "tvm-ffi": v.optional(table({ ...sources, pyext: list })),
  torch: v.optional(torch),
  "torch-noarch": v.optional(v.looseObject({ pyext: list })),
  kernel: v.optional(v.record(v.string(), kernel), {}),
});

/** A `build.toml`, under the keys that kernel-builder gives it. */
export type BuildConfig = v.InferOutput<typeof schema>;
export type KernelConfig = v.InferOutput<typeof kernel>;

/** A project's text file, without its byte-order mark. Undefined when there is no such file. */
export async function readProjectFile(path: string): Promise<string | undefined> {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(await readFile(path));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined;
    const reason = error instanceof TypeError ? "it is not UTF-8 text. Save it as UTF-8." : messageOf(error);
    throw new KernelError("INVALID_PROJECT", `Cannot read ${path}: ${reason}`, { cause: error });
  }
}

export async function readBuildConfig(directory: string): Promise<BuildConfig> {
  const path = join(directory, "build.toml");
  const text = await readProjectFile(path);
  if (text === undefined) {
    throw new KernelError(
      "INVALID_PROJECT",
      `There is no ${path}. Give the folder of a kernel project, or start one with \`node-kernels init\`.`,
    );
  }
  let data: unknown;
  try {
    data = parse(text);
  } catch (error) {
    throw new KernelError("INVALID_PROJECT", `${path}: ${messageOf(error)}`, { cause: error });
  }
  const result = v.safeParse(schema, data);
  if (result.success) return result.output;
  const problems = result.issues.map((issue) => `\n  ${v.getDotPath(issue)}: ${issue.message}`);
  throw new KernelError("INVALID_PROJECT", `${path} is not valid:${problems.join("")}`);
}
