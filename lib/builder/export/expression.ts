// The formulas in a trace, such as a grid's size or a guard, as C++ and as text for an error.
import { KernelError } from "../../base/errors.js";

/** A symbol's name, a literal (`Integer` or `Float`, with its digits), or a SymPy operator with its operands. */
export type Expression = string | readonly [string, ...Expression[]];

/** The symbol for the GPU's number of multiprocessors. No signature's size can have this name. */
export const MULTIPROCESSORS = "#multiprocessors";

const INFIX = new Map(
  Object.entries({
    Add: "+",
    Mul: "*",
    Equality: "==",
    Unequality: "!=",
    StrictLessThan: "<",
    LessThan: "<=",
    StrictGreaterThan: ">",
    GreaterThan: ">=",
    And: "&&",
    Or: "||",
    BitwiseFn_bitwise_and: "&",
    BitwiseFn_bitwise_or: "|",
  }),
);

/** Those that are not C++'s own are in include/node_kernels/export/arithmetic.h. */
const FUNCTIONS = new Map(
  Object.entries({
    FloorDiv: "floorDiv",
    CleanDiv: "floorDiv",
    Mod: "mod",
    PythonMod: "mod",
    Min: "min",
    Max: "max",
    Abs: "absolute",
    Pow: "power",
    PowByNatural: "power",
    FloatPow: "power",
    IntTrueDiv: "divide",
    FloatTrueDiv: "divide",
    ToFloat: "double",
    CeilToInt: "roundUp",
    FloorToInt: "roundDown",
    TruncToInt: "truncate",
    OpaqueUnaryFn_sqrt: "std::sqrt",
    OpaqueUnaryFn_log2: "std::log2",
    Not: "!",
    Identity: "",
  }),
);

const FLOATS: Readonly<Record<string, string>> = { inf: "INFINITY", "-inf": "-INFINITY", nan: "NAN" };

interface Spelling {
  symbol(name: string): string;
  literal(type: "Integer" | "Float", digits: string): string;
}

function format(expression: Expression, spelling: Spelling, nested = false): string {
  if (typeof expression === "string") return spelling.symbol(expression);
  const [operator, ...operands] = expression;
  if (operator === "Integer" || operator === "Float")
    return spelling.literal(operator, operands[0] as string);
  const [sign, name] = [INFIX.get(operator), FUNCTIONS.get(operator)];
  const parts = operands.map((operand) => format(operand, spelling, sign !== undefined));
  if (name !== undefined) return `${name}(${parts.join(", ")})`;
  if (sign !== undefined) return nested ? `(${parts.join(` ${sign} `)})` : parts.join(` ${sign} `);
  throw new KernelError(
    "COMPILE_FAILED",
    `An exported function cannot compute ${operator}(${parts.join(", ")}) at the call. Use simpler arithmetic, ` +
      "or apply int() or float() to the operand to compile its value in.",
  );
}

export const toText = (expression: Expression) =>
  format(expression, { symbol: (name) => name.replace("#", ""), literal: (_, digits) => digits });

/** `symbol` gives the C++ for a symbol's name. */
export const toCpp = (expression: Expression, symbol: Spelling["symbol"]) =>
  format(
    expression,
    {
      symbol,
      literal: (type, digits) =>
        type === "Integer" ? `Int{${digits}}` : `double{${FLOATS[digits] ?? digits}}`,
    },
    true,
  );

export const integer = (value: number): Expression => ["Integer", String(value)];
