/** Parses Jinja's expressions into functions of the variables in scope. Methods go from loosest binding to tightest. */
import { COMPARISONS } from "./comparisons.js";
import { applyFilter, applyTest } from "./filters.js";
import type { Tokens } from "./lexer.js";
import { getAttribute, getItem, getSlice, OPERATORS } from "./operators.js";
import { Text } from "./text.js";
import {
  asDict,
  asText,
  Dict,
  fail,
  isNumeric,
  expected,
  isTrue,
  listOf,
  table,
  tuple,
  type Value,
} from "./values.js";

export class Scope {
  constructor(
    readonly parent?: Scope,
    readonly variables = new Map<string, Value>(),
  ) {}

  get(name: string): Value {
    return this.variables.has(name) ? this.variables.get(name) : this.parent?.get(name);
  }
}

export type Expression = (scope: Scope) => Value;
type Arguments = (scope: Scope) => [positional: Value[], named: Map<string, Value>];
export type Filter = (subject: Value, scope: Scope) => Value;

const CONSTANTS = table<Value>({
  true: true,
  True: true,
  false: false,
  False: false,
  none: null,
  None: null,
});
/** Binary operators, from loosest binding to tightest. All associate to the left. */
const LEVELS = [["+", "-"], ["~"], ["*", "/", "//", "%"], ["**"]];

const constant =
  (value: Value): Expression =>
  () =>
    value;
const NO_ARGUMENTS: Arguments = () => [[], new Map<string, Value>()];

export class ExpressionParser {
  constructor(private readonly tokens: Tokens) {}

  /** An expression, or a tuple of several with no parentheses. */
  expressions(item = () => this.expression()): Expression {
    const { tokens } = this;
    const items = [item()];
    if (!tokens.sees(",")) return items[0]!;
    while (tokens.accept(",") && ![")", "}}", "%}"].some((end) => tokens.sees(end))) items.push(item());
    return (scope) => tuple(...items.map((one) => one(scope)));
  }

  expression(): Expression {
    let result = this.or();
    while (this.tokens.accept("if")) {
      const [value, condition] = [result, this.or()];
      const otherwise = this.tokens.accept("else") ? this.expression() : constant(undefined);
      result = (scope) => (isTrue(condition(scope)) ? value : otherwise)(scope);
    }
    return result;
  }

  /** An expression with no inline `if`. */
  or(): Expression {
    return this.#logical("or", () => this.#logical("and", () => this.#not()));
  }

  #logical(keyword: "and" | "or", operand: () => Expression): Expression {
    const left = operand();
    if (!this.tokens.accept(keyword)) return left;
    const right = this.#logical(keyword, operand);
    return (scope) => {
      const value = left(scope);
      return isTrue(value) === (keyword === "or") ? value : right(scope);
    };
  }

  #not(): Expression {
    if (!this.tokens.accept("not")) return this.#comparison();
    const operand = this.#not();
    return (scope) => !isTrue(operand(scope));
  }

  /** Comparisons chain: `a < b < c` means `a < b and b < c`. */
  #comparison(): Expression {
    const first = this.#binary(0);
    const links: [(a: Value, b: Value) => boolean, Expression][] = [];
    const next = () => [...COMPARISONS].find(([symbol]) => this.tokens.accept(...symbol.split(" ")));
    for (let found; (found = next());) links.push([found[1], this.#binary(0)]);
    if (links.length === 0) return first;
    return (scope) => {
      let left = first(scope);
      return links.every(([holds, right]) => holds(left, (left = right(scope))));
    };
  }

  #binary(level: number): Expression {
    const symbols = LEVELS[level];
    if (!symbols) return this.#filtered(this.#unary());
    let result = this.#binary(level + 1);
    for (let symbol; (symbol = symbols.find((one) => this.tokens.accept(one)));) {
      const [left, apply, right] = [result, OPERATORS.get(symbol)!, this.#binary(level + 1)];
      result = (scope) => apply(left(scope), right(scope));
    }
    return result;
  }

  #filtered(operand: Expression): Expression {
    const { tokens } = this;
    if (tokens.accept("|")) {
      const filter = this.filter();
      return this.#filtered((scope) => filter(operand(scope), scope));
    }
    if (!tokens.accept("is")) return operand;
    const [isNegated, name] = [tokens.accept("not"), tokens.name()];
    const values = this.#testArguments();
    return this.#filtered((scope) => {
      const [subject, [positional, named]] = [operand(scope), values(scope)];
      return applyTest(name, [subject, ...positional], named) !== isNegated;
    });
  }

  /** A filter's name and arguments. */
  filter(): Filter {
    const name = this.tokens.name();
    const values = this.tokens.sees("(") ? this.arguments() : NO_ARGUMENTS;
    return (subject, scope) => {
      const [positional, named] = values(scope);
      return applyFilter(name, [subject, ...positional], named);
    };
  }

  /** A test's one argument needs no parentheses, as in `x is sameas true`. */
  #testArguments(): Arguments {
    const { tokens } = this;
    if (tokens.sees("(")) return this.arguments();
    const startsValue = tokens.peek().kind !== "symbol" || tokens.sees("[") || tokens.sees("{");
    if (!startsValue || ["else", "or", "and"].some((keyword) => tokens.sees(keyword))) return NO_ARGUMENTS;
    const value = this.#postfix(this.#primary());
    return (scope) => [[value(scope)], new Map<string, Value>()];
  }

  arguments(): Arguments {
    const { tokens } = this;
    tokens.expect("(");
    const items = tokens.list(")", () => {
      const spread = ["*", "**"].find((symbol) => tokens.accept(symbol));
      const name = tokens.sees(tokens.peek().value, "=") ? tokens.name() : undefined;
      if (name) tokens.expect("=");
      return { spread, name, value: this.expression() };
    });
    return (scope) => {
      const [positional, named] = NO_ARGUMENTS(scope);
      for (const { spread, name, value } of items) {
        if (name) named.set(name, value(scope));
        else if (spread === "**")
          for (const [key, item] of asDict(value(scope)).items()) named.set(asText(key).value, item);
        else positional.push(...(spread ? listOf(value(scope)) : [value(scope)]));
      }
      return [positional, named];
    };
  }

  #unary(): Expression {
    const sign = this.tokens.accept("-") ? -1n : this.tokens.accept("+") ? 1n : undefined;
    if (!sign) return this.#postfix(this.#primary());
    const operand = this.#unary();
    return (scope) => {
      const value = operand(scope);
      return isNumeric(value) ? OPERATORS.get("*")!(sign, value) : expected("a number", value);
    };
  }

  #postfix(object: Expression): Expression {
    const { tokens } = this;
    if (tokens.sees("(")) {
      const [name, values] = [tokens.peek(-1).value, this.arguments()];
      return this.#postfix((scope) => call(name, object(scope), values(scope)));
    }
    if (tokens.accept("[")) return this.#postfix(this.#subscript(object));
    if (!tokens.accept(".")) return object;
    if (tokens.peek().kind === "number") {
      const index = this.#primary();
      return this.#postfix((scope) => getItem(object(scope), index(scope)));
    }
    const name = tokens.name();
    return this.#postfix((scope) => getAttribute(object(scope), name));
  }

  #subscript(object: Expression): Expression {
    const { tokens } = this;
    const bounds: Expression[] = [];
    do bounds.push(tokens.sees(":") || tokens.sees("]") ? constant(null) : this.expression());
    while (bounds.length < 3 && tokens.accept(":"));
    tokens.expect("]");
    if (bounds.length === 1) return (scope) => getItem(object(scope), bounds[0]!(scope));
    return (scope) =>
      getSlice(
        object(scope),
        bounds.map((bound) => bound(scope)),
      );
  }

  #primary(): Expression {
    const { tokens } = this;
    if (tokens.accept("(", ")")) return constant(tuple());
    if (tokens.accept("(")) {
      const inner = this.expressions();
      tokens.expect(")");
      return inner;
    }
    if (tokens.accept("[")) {
      const items = tokens.list("]", () => this.expression());
      return (scope) => items.map((item) => item(scope));
    }
    if (tokens.accept("{")) {
      const pairs = tokens.list("}", () => {
        const key = this.expression();
        tokens.expect(":");
        return [key, this.expression()] as const;
      });
      return (scope) => new Dict(pairs.map(([key, value]) => [key(scope), value(scope)]));
    }
    if (tokens.peek().kind === "number") {
      const digits = tokens.next().value.replaceAll("_", "");
      return constant(/^\d+$/.test(digits) ? BigInt(digits) : Number(digits));
    }
    if (tokens.peek().kind === "string") {
      let joined = "";
      while (tokens.peek().kind === "string") joined += tokens.next().value;
      return constant(Text.of(joined));
    }
    const name = tokens.name();
    return CONSTANTS.has(name) ? constant(CONSTANTS.get(name)) : (scope) => scope.get(name);
  }
}

export function call(name: string, callee: Value, values: ReturnType<Arguments>): Value {
  return typeof callee === "function"
    ? callee(...values)
    : fail(`"${name}" is not a supported function or method`);
}
