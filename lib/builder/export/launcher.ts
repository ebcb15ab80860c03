// Writes the C++ of an exported library, on the helpers of include/node_kernels/export. Each op reads its sizes from
// its arguments, finds the first trace whose guards hold, and repeats that trace's steps.
import { KernelError } from "../../base/errors.js";
import type { Parameter, Signatures } from "../../kernel/signature.js";
import { dtypeInfo, type DType } from "../../runtime/tensor/dtype.js";
import { DTYPE_BITS_SHIFT } from "../../runtime/native/shared-constants.js";
import { type CaseArgument, namesIn, type Term, termsOf } from "./cases.js";
import { type Expression, integer, MULTIPROCESSORS, toCpp, toText } from "./expression.js";
import type { Address, Build, CuteCall, Trace, TritonLaunch } from "./trace.js";

/** A C++ string literal. The author's names reach the source only through this. */
function quote(text: string): string {
  const escape = (byte: number) => `\\${byte.toString(8).padStart(3, "0")}`;
  return `"${text.replace(/[^ -~]|["\\?]/gu, (character) => [...Buffer.from(character)].map(escape).join(""))}"`;
}

const indent = (lines: readonly string[]) => lines.map((line) => `  ${line}`);

function dtypeCpp(dtype: DType): string {
  const { key } = dtypeInfo(dtype);
  return `DLDataType{${key % 2 ** DTYPE_BITS_SHIFT}, ${key >> DTYPE_BITS_SHIFT}, 1}`;
}

function scalarCpp(type: string, value: string): string {
  const [, sign, bits] = /^([iu])(\d+)$/.exec(type) ?? [];
  if (bits) return `narrow<${sign === "u" ? "u" : ""}int${Math.max(8, Number(bits))}_t>(${value})`;
  if (type === "fp32" || type === "fp64") return `${type === "fp32" ? "float" : "double"}(${value})`;
  const message = `An exported kernel cannot take a number of type ${type}. Pass it as float32.`;
  throw new KernelError("COMPILE_FAILED", message);
}

function termExpression({ factors, divisor }: Term): Expression {
  const product: Expression = [
    "Mul",
    ...factors.map((each) => (typeof each === "string" ? each : integer(each))),
  ];
  return divisor === 1 ? product : ["FloorDiv", ["Add", product, integer(divisor - 1)], integer(divisor)];
}

/** The condition that an argument is of the kind that a case was traced with, and that kind in words. */
function selector(argument: CaseArgument, index: number): [test: string, text: string] {
  if ("dtype" in argument) return [`call.hasDType(${index}, ${dtypeCpp(argument.dtype)})`, argument.dtype];
  if (argument.value === null) return [`!call.has(${index})`, "null"];
  if (typeof argument.value === "number") return [`call.has(${index})`, "a number"];
  return [`call.isFlag(${index}, ${argument.value})`, String(argument.value)];
}

class OpWriter {
  /** The symbols' names. The C++ variable of each is `n` and its index. */
  readonly #symbols: string[];
  readonly #shapes: { index: number; terms: Term[] }[];

  constructor(
    private readonly op: string,
    private readonly parameters: readonly Parameter[],
    /** Gives the C++ variable of a compiled kernel. */
    private readonly kernelOf: (build: Build) => string,
  ) {
    this.#shapes = parameters.flatMap((parameter, index) =>
      parameter.type === "tensor" ? { index, terms: termsOf(op, parameter, parameters) } : [],
    );
    const numbers = parameters.filter(({ type }) => type === "int" || type === "float");
    const sizes = namesIn(this.#shapes.flatMap(({ terms }) => terms));
    this.#symbols = [...new Set([...sizes, ...numbers.map(({ name }) => name)])];
  }

  #cpp = (expression: Expression) =>
    toCpp(expression, (name) =>
      name === MULTIPROCESSORS ? "call.multiprocessors()" : `n${this.#symbols.indexOf(name)}`,
    );

  #address = ({ buffer, offset }: Address) => `b${buffer} + narrow<int64_t>(${this.#cpp(offset)})`;

  /** A symbol's value: a number among the arguments, or else a dimension of the first tensor that shows it. */
  #valueOf(name: string): string {
    const at = this.parameters.findIndex((parameter) => parameter.name === name);
    if (at >= 0) return `call.${this.parameters[at]!.type === "int" ? "integer" : "real"}(${at})`;
    const sources = this.#shapes.flatMap(({ index, terms }) =>
      terms.flatMap((term, dim) => {
        if (term.divisor !== 1 || namesIn([term]).join() !== name) return [];
        const scale = term.factors.reduce<number>((all, each) => all * (each === name ? 1 : Number(each)), 1);
        return `call.has(${index}) ? floorDiv(s${index}[${dim}], ${scale}) : `;
      }),
    );
    if (sources.length > 0) return `${sources.join("")}Int{1}`;
    throw new KernelError(
      "INVALID_PROJECT",
      `signature.json, op "${this.op}": no shape shows the size "${name}" on its own. Add it as an int parameter.`,
    );
  }

  /** Node has checked the shapes, but a caller in Python has not. */
  #readArguments(): string[] {
    return [
      ...this.#shapes.map(({ index, terms }) => {
        const rest = terms.findIndex(({ isRest }) => isRest);
        return `const auto s${index} = call.shape<${terms.length}>(${index}, ${rest});`;
      }),
      ...this.#symbols.map((name, index) => `const auto n${index} = ${this.#valueOf(name)};`),
      ...this.#shapes.map(({ index, terms }) => {
        const sizes = terms.map((term) => this.#cpp(termExpression(term)));
        return `call.checkShape(${index}, s${index}, {${sizes.join(", ")}});`;
      }),
    ];
  }

  #launch({ grid, builds, arguments: args }: TritonLaunch): string {
    const choices = builds.map((build) => {
      const tests = build.multiples.map((each) => `${this.#cpp(each)} % 16 == 0`);
      return tests.length > 0 ? `${tests.join(" && ")} ? ${this.kernelOf(build)} : ` : this.kernelOf(build);
    });
    const values = args.map((each) =>
      "buffer" in each ? this.#address(each) : scalarCpp(each.type, this.#cpp(each.value)),
    );
    return `call.launch(${choices.join("")}, {${grid.map(this.#cpp).join(", ")}}, ${values.join(", ")});`;
  }

  #invoke({ function: name, arguments: args }: CuteCall): string {
    const list = (sizes: readonly Expression[]) =>
      sizes.map((size) => scalarCpp("i64", this.#cpp(size))).join(", ");
    const values = args.map((each) => {
      if ("buffer" in each) {
        const layout = `${dtypeCpp(each.dtype)}, {${list(each.shape)}}, {${list(each.strides)}}`;
        return `View<${each.shape.length}>(call, ${this.#address(each)}, ${layout})`;
      }
      if (!("value" in each)) return each.type === "stream" ? "call.stream()" : "nullptr";
      return each.type === "bool"
        ? `bool(${this.#cpp(each.value)})`
        : scalarCpp(each.type, this.#cpp(each.value));
    });
    return `invoke<__tvm_ffi_${name}>(${values.join(", ")});`;
  }

  #trace({ case: traced, guards, buffers, steps }: Trace): string[] {
    // Outputs come last, so that a refusal names an argument that the caller chose.
    const isOutput = (argument: CaseArgument) => Number("role" in argument && argument.role === "output");
    const ordered = [...traced.arguments.entries()].sort(([, a], [, b]) => isOutput(a) - isOutput(b));
    const selectors = ordered.map(([index, argument], stage) => {
      const [test, kind] = selector(argument, index);
      return `call.selects(${stage}, ${test}, ${quote(`${argument.name} to be ${kind}`)})`;
    });
    const sizes = traced.numbers.filter(({ kind }) => kind === "size");
    const conditions = [
      ...sizes.map(({ name }): Expression => ["GreaterThan", name, integer(1)]),
      ...guards,
    ].map((guard) => `call.meets(${this.#cpp(guard)}, ${quote(toText(guard))})`);
    const memory = buffers.map(({ index, bytes, argument }) => {
      const at = this.parameters.findIndex(({ name }) => name === argument);
      return `char* b${index} = ${at < 0 ? `call.scratch(${this.#cpp(bytes)})` : `call.data(${at})`};`;
    });
    const work = steps.map((step) => ("grid" in step ? this.#launch(step) : this.#invoke(step)));
    return [
      `if (${[...selectors, ...conditions].join(" && ")}) {`,
      ...indent([...memory, ...work, "return;"]),
      "}",
    ];
  }

  write(traces: readonly Trace[]): string[] {
    // The newest comes first, because code for 8.0 also runs on 8.6.
    const gpus = [...new Set(traces.map(({ gpu }) => gpu))].reverse();
    const branches = gpus.flatMap((gpu) => [
      `if (call.runsCodeFor(${gpu.sm}, ${gpu.capability.endsWith("a")})) {`,
      ...indent(traces.filter((trace) => trace.gpu === gpu).flatMap((trace) => this.#trace(trace))),
      `  call.refuse({${this.#symbols.map((name, index) => `{${quote(name)}, double(n${index})}`).join(", ")}});`,
      "}",
    ]);
    const names = this.parameters.map(({ name }) => quote(name)).join(", ");
    const refusal = `call.refuseGpu(${quote(gpus.map(({ capability }) => capability).join(", "))});`;
    return [
      `NK_EXPORTED_OP(${this.op}, ${names}) {`,
      ...indent([...this.#readArguments(), ...branches, refusal]),
      "}",
    ];
  }
}

/** The launcher's source. It embeds the traces' cubins, which it looks for in `folder`. */
export function launcherSource({ ops }: Signatures, traces: readonly Trace[], folder: string): string {
  const declarations = new Set<string>();
  function kernelOf({
    cubin,
    name,
    threads,
    sharedBytes,
    clusterSize,
    cooperative,
    dependent,
  }: Build): string {
    const settings = [threads, sharedBytes, clusterSize, cooperative, dependent].map(Number);
    const variable = `kernel_${cubin}_${settings.join("_")}`;
    declarations.add(`NK_EMBED(cubin_${cubin}, "${folder}/${cubin}.cubin");`);
    declarations.add(`static Kernel ${variable}{cubin_${cubin}, ${quote(name)}, ${settings.join(", ")}};`);
    return variable;
  }
  for (const name of cuteFunctionsOf(traces)) declarations.add(`extern "C" Function __tvm_ffi_${name};`);
  const functions = Object.entries(ops).flatMap(([op, { parameters }]) =>
    new OpWriter(op, parameters, kernelOf).write(traces.filter((trace) => trace.case.op === op)),
  );
  const head = [
    ...["call", "cute"].map((name) => `#include <node_kernels/export/${name}.h>`),
    "using namespace nk::exported;",
  ];
  return `${[...head, ...declarations, ...functions].join("\n")}\n`;
}

export const cuteFunctionsOf = (traces: readonly Trace[]): string[] => [
  ...new Set(
    traces.flatMap(({ steps }) => steps.flatMap((step) => ("function" in step ? step.function : []))),
  ),
];
