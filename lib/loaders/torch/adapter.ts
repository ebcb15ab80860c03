/** The adapter for both kinds of torch variant. */
import { basename } from "node:path";
import { CPU, deviceName } from "../../runtime/device/device.js";
import { readElf, sharedLibrariesIn, type Elf } from "../elf/index.js";
import { KernelError } from "../../base/errors.js";
import type { ResolvedKernel } from "../../hub/types.js";
import type { Library, NativeOp } from "../../kernel/library.js";
import type { Callable } from "../../runtime/native/binding.js";
import type { Libtorch } from "../../hub/variants/host.js";
import { withKnownSignatures } from "./known/index.js";
import { torchNative, type Operator } from "./native.js";
import { openClassic, openStable, usesTorch } from "./open-binary.js";
import { canPass, canReturn, toParameter, typeCode, valueType } from "./parameters.js";
import { formatType, parseSchema, type Schema } from "./schema.js";

/** The keys that serve every device, in the order that torch's dispatcher falls back on them. */
const GENERAL_KEYS = [
  "CompositeExplicitAutogradNonFunctional",
  "CompositeExplicitAutograd",
  "CompositeImplicitAutograd",
];

/** The key that torch's dispatcher would choose. It puts BackendSelect ahead of every device's own key. */
function chooseKey({ keys }: Operator, device: number): string | undefined {
  return ["BackendSelect", device === CPU ? "CPU" : "CUDA", ...GENERAL_KEYS].find((key) =>
    keys.includes(key),
  );
}

/** A general implementation beside a CUDA one is, in practice, the same GPU code registered twice. */
function hasCpuCode(operator: Operator): boolean {
  const { keys } = operator;
  return keys.includes("CPU") || (!keys.includes("CUDA") && chooseKey(operator, CPU) !== undefined);
}

function keyFor(name: string, operator: Operator, device: number): number {
  const { keys } = operator;
  const key = chooseKey(operator, device);
  if (key) return keys.indexOf(key);
  throw new KernelError(
    "DEVICE_MISMATCH",
    `${name} cannot run on ${deviceName(device)}: this build implements it for ${keys.join(", ") || "no device"}.`,
  );
}

function readSchema(name: string, text: string): Schema {
  const schema = parseSchema(text);
  const unsupported =
    schema.arguments.find(({ type }) => !canPass(type))?.type ??
    schema.returns.find((type) => !canReturn(type));
  if (!unsupported) return schema;
  throw new KernelError(
    "LOAD_FAILED",
    `${name} cannot be called from Node: torch's C interface has no form for the type ${formatType(unsupported)} in ${text}.`,
  );
}

function nativeOp(name: string, id: string, index: number, operator: Operator): NativeOp {
  let schema: Schema;
  try {
    schema = readSchema(name, operator.schema);
  } catch (error) {
    // The kernel's other ops are still of use.
    return {
      bind() {
        throw error;
      },
    };
  }
  const codes = [schema.arguments.map(({ type }) => typeCode(type)), schema.returns.map(typeCode)] as const;
  const callables: Callable[] = [];
  return {
    parameters: schema.arguments.map(toParameter),
    returns: schema.returns.map(valueType),
    hasCpuCode: hasCpuCode(operator),
    bind(device) {
      const key = keyFor(name, operator, device);
      const call = (callables[key] ??= torchNative().torchFunction(id, index, key, ...codes));
      // A lone result that is none reaches JavaScript as no result at all.
      return schema.returns.length === 1 ? () => call() ?? null : call;
    },
  };
}

/** A variant's torch binaries. Each comes after those that it links to, which the loader could not open itself. */
export function torchBinariesIn(directory: string): Map<string, Elf> {
  const waiting = new Map(sharedLibrariesIn(directory).map((path) => [path, readElf(path)]));
  const ordered = new Map<string, Elf>();
  const visit = (elf: Elf, path: string): void => {
    waiting.delete(path);
    if (!usesTorch(elf)) return;
    for (const [other, its] of waiting) if (elf.needed.includes(basename(other))) visit(its, other);
    ordered.set(path, elf);
  };
  waiting.forEach(visit);
  return ordered;
}

function noOps(directory: string, undeclared: readonly string[]): KernelError {
  return new KernelError(
    "LOAD_FAILED",
    undeclared.length > 0
      ? `The .so files in ${directory} implement ${undeclared.join(", ")}, but declare no schema for any. The kernel declares them in Python, so it needs Python.`
      : `No .so file in ${directory} registers a torch op. Kernels that are written in Python, or bound with pybind11, need Python.`,
  );
}

/** Opens a variant's binaries on `libtorch`, or without one on the addon's own stable interface. */
export function openTorch(
  { repo, directory, variant }: ResolvedKernel,
  binaries: ReadonlyMap<string, Elf>,
  libtorch?: Libtorch,
): Promise<Library> {
  const ops = new Map<string, NativeOp>();
  const undeclared: string[] = [];
  for (const [path, elf] of binaries) {
    const { id, operators } = libtorch
      ? openClassic(path, elf, libtorch, variant.backend === "cuda")
      : openStable(path, elf);
    operators.forEach((operator, index) => {
      const qualified = operator.name + (operator.overload && `.${operator.overload}`);
      const short = qualified.replace(/^.*::/, "");
      const name = ops.has(short) ? qualified : short;
      if (operator.schema) ops.set(name, nativeOp(name, id, index, operator));
      else undeclared.push(qualified);
    });
  }
  if (ops.size === 0) throw noOps(directory, undeclared);
  return withKnownSignatures(repo, ops);
}
