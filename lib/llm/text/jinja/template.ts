/**
 * Jinja as `transformers` runs it for chat templates, with Python's meaning for every value and operator.
 *
 * A prompt has to match the one that the model was trained on to the character, and the tokenizer has to know which
 * characters came from a message. JavaScript's Jinja libraries give neither. A filter, method or tag that is missing
 * here is an error. This file has the statements.
 */
import { call, ExpressionParser, Scope, type Expression, type Filter } from "./expressions.js";
import { GLOBALS } from "./globals.js";
import { Tokens } from "./lexer.js";
import { loopOver } from "./loop.js";
import { str } from "./printing.js";
import { Text } from "./text.js";
import {
  Attributes,
  Dict,
  expected,
  fail,
  isTrue,
  iterate,
  listOf,
  tuple,
  type Callable,
  type Value,
} from "./values.js";

/** Appends to `output`, and says whether it met a `break` or a `continue`. */
type Statement = (scope: Scope, output: Text[]) => "break" | "continue" | undefined;
type Assignment = (scope: Scope, value: Value) => void;

export type Template = (variables: ReadonlyMap<string, Value>) => Text;

/** Throws a `SyntaxError` for a template that cannot be parsed. */
export function compileTemplate(source: string): Template {
  const body = new StatementParser(new Tokens(source)).block();
  return (variables) => capture(body, new Scope(undefined, new Map([...GLOBALS, ...variables])));
}

/** Runs a block in a scope of its own, and gives its output. */
function capture(body: Statement, scope: Scope): Text {
  const output: Text[] = [];
  body(new Scope(scope), output);
  return Text.join(output);
}

const print =
  (expression: Expression): Statement =>
  (scope, output) =>
    void output.push(str(expression(scope)));

class StatementParser {
  readonly #parser: ExpressionParser;

  constructor(private readonly tokens: Tokens) {
    this.#parser = new ExpressionParser(tokens);
  }

  /** The statements up to one of these tags, or else to the end of the template. */
  block(...ends: string[]): Statement {
    const { tokens } = this;
    const statements: Statement[] = [];
    while (tokens.peek().kind !== "end" && !ends.some((end) => tokens.sees("{%", end))) {
      if (tokens.accept("{%")) {
        statements.push(this.#tag());
        tokens.expect("%}");
      } else if (tokens.accept("{{")) {
        statements.push(print(this.#parser.expressions()));
        tokens.expect("}}");
      } else {
        const text = Text.of(tokens.next().value);
        if (text.value) statements.push(print(() => text));
      }
    }
    return (scope, output) => {
      for (const statement of statements) {
        const jump = statement(scope, output);
        if (jump) return jump;
      }
      return undefined;
    };
  }

  /** From the end of an opening tag to the name of its closing one. */
  #body(end: string): Statement {
    this.tokens.expect("%}");
    const body = this.block(end);
    this.tokens.expect("{%", end);
    return body;
  }

  #tag(): Statement {
    const { tokens } = this;
    if (tokens.accept("if")) return this.#if();
    if (tokens.accept("for")) return this.#for();
    if (tokens.accept("set")) return this.#set();
    if (tokens.accept("break")) return () => "break";
    if (tokens.accept("continue")) return () => "continue";
    if (tokens.accept("macro")) return this.#macro();
    if (tokens.accept("call")) return this.#call();
    if (tokens.accept("filter")) return print(this.#captured([this.#parser.filter()], "endfilter"));
    // `transformers` adds this tag, to mark the assistant's tokens for training.
    if (tokens.accept("generation")) return print(this.#captured([], "endgeneration"));
    return tokens.unexpected("a supported tag");
  }

  #if(): Statement {
    const { tokens } = this;
    const condition = this.#parser.expressions(() => this.#parser.or());
    tokens.expect("%}");
    const body = this.block("elif", "else", "endif");
    const otherwise = tokens.accept("{%", "elif") ? this.#if() : this.#else("endif");
    return (scope, output) => (isTrue(condition(scope)) ? body : otherwise)(scope, output);
  }

  #else(end: string): Statement {
    if (this.tokens.accept("{%", "else")) return this.#body(end);
    this.tokens.expect("{%", end);
    return () => undefined;
  }

  #for(): Statement {
    const { tokens } = this;
    const assign = this.#targets();
    tokens.expect("in");
    const items = this.#parser.expressions(() => this.#parser.or());
    const condition = tokens.accept("if") ? this.#parser.expression() : undefined;
    tokens.expect("%}");
    const body = this.block("else", "endfor");
    const otherwise = this.#else("endfor");
    return (outer, output) => {
      // What one iteration sets is gone by the next.
      const scopeWith = (item: Value) => {
        const scope = new Scope(outer);
        assign(scope, item);
        return scope;
      };
      const isWanted = (item: Value) => !condition || isTrue(condition(scopeWith(item)));
      let completedOne = false;
      for (const [item, loop] of loopOver(iterate(items(outer)), isWanted)) {
        const scope = scopeWith(item);
        scope.variables.set("loop", loop);
        const jump = body(scope, output);
        if (jump === "break") break;
        completedOne ||= !jump;
      }
      return completedOne ? undefined : otherwise(new Scope(outer), output);
    };
  }

  #set(): Statement {
    const assign = this.#targets();
    const value = this.tokens.accept("=") ? this.#parser.expressions() : this.#captured([], "endset");
    return (scope) => void assign(scope, value(scope));
  }

  /** Any further filters of a block tag, and its body. */
  #captured(filters: Filter[], end: string): Expression {
    while (this.tokens.accept("|")) filters.push(this.#parser.filter());
    const body = this.#body(end);
    return (scope) => filters.reduce<Value>((value, filter) => filter(value, scope), capture(body, scope));
  }

  /** What is assigned to: one target, or several to unpack a value into. */
  #targets(): Assignment {
    const targets = [this.#target()];
    while (this.tokens.accept(",")) targets.push(this.#target());
    if (targets.length === 1) return targets[0]!;
    return (scope, value) => {
      const items = listOf(value);
      if (items.length !== targets.length)
        fail(`cannot unpack ${items.length} values into ${targets.length}`);
      targets.forEach((assign, index) => assign(scope, items[index]));
    };
  }

  #target(): Assignment {
    const { tokens } = this;
    if (tokens.accept("(")) {
      const inner = this.#targets();
      tokens.expect(")");
      return inner;
    }
    const name = tokens.name();
    if (!tokens.accept(".")) return (scope, value) => scope.variables.set(name, value);
    const attribute = tokens.name();
    return (scope, value) => {
      const object = scope.get(name);
      if (object instanceof Attributes && object.set) object.set(attribute, value);
      else expected("a namespace to assign to", object);
    };
  }

  #macro(): Statement {
    const name = this.tokens.name();
    const define = this.#function(this.#parameters(), "endmacro");
    return (scope) => void scope.variables.set(name, define(scope));
  }

  #call(): Statement {
    const parameters = this.#parameters();
    const [name, values] = [this.tokens.name(), this.#parser.arguments()];
    const define = this.#function(parameters, "endcall");
    return print((scope) => {
      const [positional, named] = values(scope);
      return call(name, scope.get(name), [positional, named.set("caller", define(scope))]);
    });
  }

  /** Names, and defaults where there are any. */
  #parameters(): [string, Expression | undefined][] {
    const { tokens } = this;
    if (!tokens.accept("(")) return [];
    return tokens.list(")", () => [
      tokens.name(),
      tokens.accept("=") ? this.#parser.expression() : undefined,
    ]);
  }

  /** A macro's body, which sees the scope that it was defined in. */
  #function(parameters: [string, Expression | undefined][], end: string): (outer: Scope) => Callable {
    const body = this.#body(end);
    return (outer) => (positional, named) => {
      const scope = new Scope(outer);
      const extra = [...named].filter(
        ([name]) => name !== "caller" && !parameters.some(([own]) => own === name),
      );
      scope.variables
        .set("caller", named.get("caller"))
        .set("varargs", tuple(...positional.slice(parameters.length)))
        .set("kwargs", new Dict(extra.map(([name, value]) => [Text.of(name), value])));
      parameters.forEach(([name, otherwise], index) => {
        const value =
          index < positional.length
            ? positional[index]
            : named.has(name)
              ? named.get(name)
              : otherwise?.(scope);
        scope.variables.set(name, value);
      });
      return capture(body, scope);
    };
  }
}
