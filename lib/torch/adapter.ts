/** The adapter for both kinds of torch variant. */
import { CPU, deviceName } from "../cuda/device.js";
import { readElf, sharedLibrariesIn } from "../elf/index.js";
import { KernelError } from "../errors.js";
import type { ResolvedKernel } from "../hub/types.js";
import type { Library, NativeOp } from "../kernel/library.js";
import type { Callable } from "../native/binding.js";
import type { Host } from "../variants/host.js";
import { knownSignatures } from "./known/index.js";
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

function keyFor(name: string, { keys }: Operator, device: number): number {
  const key = [device === CPU ? "CPU" : "CUDA", ...GENERAL_KEYS].find((each) => keys.includes(each));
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
    bind(device) {
      const key = keyFor(name, operator, device);
      const call = (callables[key] ??= torchNative().torchFunction(id, index, key, ...codes));
      // A lone result that is none reaches JavaScript as no result at all.
      return schema.returns.length === 1 ? () => call() ?? null : call;
    },
  };
}

export function openTorch({ repo, directory, variant }: ResolvedKernel, host: Host): Library {
  const ops = new Map<string, NativeOp>();
  for (const path of sharedLibrariesIn(directory)) {
    const elf = readElf(path);
    if (!usesTorch(elf)) continue;
    const { id, operators } =
      variant.abi === "torch"
        ? openClassic(path, elf, host.libtorch, variant.backend === "cuda")
        : openStable(path, elf);
    operators.forEach((operator, index) => {
      const qualified = operator.name + (operator.overload && `.${operator.overload}`);
      const short = qualified.replace(/^.*::/, "");
      const name = ops.has(short) ? qualified : short;
      ops.set(name, nativeOp(name, id, index, operator));
    });
  }
  if (ops.size === 0) {
    throw new KernelError(
      "LOAD_FAILED",
      `No .so file in ${directory} registers a torch op. Kernels that are written in Python, or bound with pybind11, need Python.`,
    );
  }
  return { ops, signatures: knownSignatures(repo, ops) };
}
