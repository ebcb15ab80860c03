/** Writes the TypeScript type of a kernel, from its ops' declarations and signatures. */
import { combineSignatures } from "../kernel/kernel.js";
import type { DeclaredLibrary, NativeOp, ValueType } from "../kernel/library.js";
import { hasRun, mergeParameters } from "../kernel/op.js";
import { isAllocated, type Parameter, type Signature, type Signatures } from "../kernel/signature.js";

const ARGUMENT_TYPES = {
  tensor: "Tensor",
  int: "number | bigint",
  float: "number",
  bool: "boolean",
  string: "string",
  dtype: "DType",
  device: "DeviceName",
};
/** An int is a BigInt only beyond 2^53. */
const RESULT_TYPES = { ...ARGUMENT_TYPES, int: "number" };

const RESERVED_WORDS = new Set(
  `break case catch class const continue debugger default delete do else enum export extends false finally for function
  if implements import in instanceof interface let named new null package private protected public return static super
  switch this throw true try typeof var void while with yield arguments eval await`.split(/\s+/),
);

// Names come from other people's binaries and metadata, so only plain words are written unquoted.
const isWord = (name: string) => /^[A-Za-z_]\w*$/.test(name);
const key = (name: string) => (isWord(name) ? name : JSON.stringify(name));
const label = (name: string, index: number) =>
  isWord(name) && !RESERVED_WORDS.has(name) ? name : `$${index}`;

const tuple = (types: readonly string[]) => (types.length === 1 ? types[0]! : `[${types.join(", ")}]`);

function typeOf({ type, list, optional }: ValueType, names: typeof ARGUMENT_TYPES): string {
  const item = type ? names[type] : names === RESULT_TYPES ? "unknown" : "Argument";
  const array = names === RESULT_TYPES ? `${item}[]` : `ReadonlyArray<${item}>`;
  return (list ? array : item) + (optional && item !== "unknown" ? " | null" : "");
}

function resultType(values: readonly ValueType[] | undefined): string {
  if (!values) return "unknown";
  return values.length === 0 ? "void" : tuple(values.map((value) => typeOf(value, RESULT_TYPES)));
}

/** Follows `pick` in op.ts: a signature's `result` indexes several values or one list, and leaves any other value. */
function runResultType(values: readonly ValueType[] | undefined, index: number | undefined): string {
  if (index === undefined || !values?.length) return resultType(values);
  if (values.length === 1) return resultType([{ ...values[0], list: false }]);
  return values[index] ? resultType([values[index]]) : "undefined";
}

const isRequired = (parameter: Parameter) => !parameter.optional && parameter.default === undefined;

/** Up to two overloads: every argument by position, and the leading required ones followed by an object of the rest. */
function overloads(
  positional: readonly Parameter[],
  namedOnly: readonly Parameter[],
  result: string,
): string[] {
  const firstOptional = positional.findIndex((parameter) => !isRequired(parameter));
  const leading = firstOptional < 0 ? positional.length : firstOptional;
  const lastRequired = positional.findLastIndex(isRequired);
  const byPosition = positional.map(
    (parameter, i) =>
      `${label(parameter.name, i)}${i > lastRequired ? "?" : ""}: ${typeOf(parameter, ARGUMENT_TYPES)}`,
  );

  const rest = positional.slice(leading);
  const fields = [...rest, ...namedOnly].flatMap((parameter) => {
    const { name, alias } = parameter;
    const mark = isRequired(parameter) && !alias && rest.includes(parameter) ? "" : "?";
    return [name, ...(alias ? [alias] : [])].map(
      (each) => `${key(each)}${mark}: ${typeOf(parameter, ARGUMENT_TYPES)}`,
    );
  });
  const named =
    fields.length > 0 ? [`named${rest.some(isRequired) ? "" : "?"}: { ${fields.join("; ")} }`] : [];
  const lists = [[...byPosition.slice(0, leading), ...named], ...(rest.length > 0 ? [byPosition] : [])];
  // TypeScript infers from the last overload, so that one types `getKernel(repo).run`.
  return lists.reverse().map((list) => `(${list.join(", ")}): ${result}`);
}

function opMembers(name: string, op: Omit<NativeOp, "bind">, signature?: Signature): string[] | undefined {
  const parameters = mergeParameters(name, op.parameters, signature);
  if (!parameters) return undefined;
  const members = overloads(parameters, [], resultType(op.returns));
  if (!hasRun(op, signature)) return members;

  const outputs = parameters
    .filter(({ role }) => role === "output")
    .map((): ValueType => ({ type: "tensor" }));
  const result = runResultType(outputs.length > 0 ? outputs : op.returns, signature?.result);
  const inputs = parameters.filter((parameter) => !isAllocated(parameter));
  const run = overloads(inputs, parameters.filter(isAllocated), result);
  return [...members, ...run.map((overload) => `run${overload}`)];
}

/** An interface `name` for a library's ops, and the type of the kernel's `run`. */
export function declareKernel(
  name: string,
  library: DeclaredLibrary,
  own?: Signatures,
): { ops: string; run: string } {
  const { signatures, main } = combineSignatures(library, [own]);
  const ops = new Map<string, Omit<NativeOp, "bind">>([...(library.composites ?? []), ...library.ops]);
  const fields = [...ops].map(([opName, op]) => {
    const members = opMembers(opName, op, signatures.get(opName));
    return `  ${key(opName)}: ${members ? `{\n${members.map((member) => `    ${member};\n`).join("")}  }` : "Op"};\n`;
  });
  const mainOp = ops.get(main ?? "");
  const run =
    mainOp && hasRun(mainOp, signatures.get(main!)) ? `${name}[${JSON.stringify(main)}]["run"]` : "never";
  return { ops: `export interface ${name} {\n${fields.join("")}}\n`, run };
}

/** A `.d.ts` file that makes `getKernel(repo)` give the kernel's own type. */
export function declarationFile(repo: string, library: DeclaredLibrary, own?: Signatures): string {
  const { ops, run } = declareKernel("Ops", library, own);
  return `// Written by node-kernels.
import type { Argument, DeviceName, DType, Kernel, Op, Tensor } from "node-kernels";

${ops}
export type LoadedKernel = Kernel<Ops, ${run}>;

declare module "node-kernels" {
  interface KnownKernels {
    ${JSON.stringify(repo)}: LoadedKernel;
  }
}
`;
}
