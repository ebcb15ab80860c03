/** The grammar of a whole answer: any reasoning, and then JSON under a schema, tool calls, or text that may end in calls. */
import { LRUCache } from "lru-cache";
import { KernelError, messageOf } from "../../base/errors.js";
import { JsonGrammar } from "../grammar/json.js";
import { either, literal, Rules, type Expression, type Grammar } from "../grammar/rules.js";
import { SchemaReader } from "../grammar/shapes.js";
import { OBJECT, type CallFormat } from "./formats/format.js";
import { CALL_FORMATS, type FormatName } from "./formats/index.js";
import type { JsonSchema, ToolDefinition } from "./options.js";
import type { AnswerPlan, ReasoningPlan } from "./plan.js";

export interface AnswerForm {
  readonly reasoning: Omit<ReasoningPlan, "budget"> | undefined;
  readonly schema: JsonSchema | undefined;
  readonly format: FormatName | undefined;
  /** The tools that may be called. */
  readonly tools: readonly Omit<ToolDefinition, "description">[];
  readonly mustCall: boolean;
  readonly isParallel: boolean;
}

/** `grammar` is undefined if the answer is free. */
type Outcome = Pick<AnswerPlan, "calls"> & { readonly grammar?: Grammar };

const MAX_SCHEMA_CHARACTERS = 500_000;

const cache = new LRUCache<string, Outcome>({
  maxSize: 20 * MAX_SCHEMA_CHARACTERS,
  sizeCalculation: ({ grammar }, key) => key.length + (grammar?.ebnf.length ?? 0),
});

export function constrainAnswer(form: AnswerForm): Outcome {
  if (!form.schema && form.tools.length === 0) return {};
  const key = keyOf(form);
  // The copy has nothing but JSON in it, as the key does.
  const outcome = cache.get(key) ?? bestOutcome(JSON.parse(key) as AnswerForm);
  cache.set(key, outcome);
  return outcome;
}

function keyOf(form: AnswerForm): string {
  let problem;
  try {
    const key = JSON.stringify(form);
    if (key.length <= MAX_SCHEMA_CHARACTERS) return key;
    problem = `may have ${MAX_SCHEMA_CHARACTERS} characters of JSON in all, but have ${key.length}`;
  } catch (error) {
    problem = `must be JSON: ${messageOf(error)}`;
  }
  throw new KernelError("INVALID_ARGUMENT", `The schemas of an answer and its tools ${problem}.`);
}

/** A tool that is not strict is never refused. If its schema is past a limit, its arguments are just an object. */
function bestOutcome(form: AnswerForm): Outcome {
  try {
    return outcomeOf(form);
  } catch (error) {
    if (!(error instanceof KernelError) || form.tools.every(({ strict }) => strict)) throw error;
    return outcomeOf({
      ...form,
      tools: form.tools.map((tool) => (tool.strict ? tool : { name: tool.name })),
    });
  }
}

function outcomeOf(form: AnswerForm): Outcome {
  const { schema, tools, mustCall, isParallel, reasoning } = form;
  const rules = new Rules();
  const readerOf = ({ name, parameters = OBJECT, strict = false }: AnswerForm["tools"][number]) =>
    new SchemaReader(parameters, `The schema of the tool "${name}"`, strict, (count) => rules.step(count));
  // A model that is free not to call is also left to order and choose its arguments, unless the tool is strict.
  const isEnforced = ({ strict = false }: AnswerForm["tools"][number]) => strict || mustCall;
  const isConstrained = schema !== undefined || !isParallel || tools.some(isEnforced);
  const format: CallFormat | undefined = form.format && CALL_FORMATS[form.format];
  const calls = form.format && {
    format: form.format,
    tools: new Map(tools.map((tool) => [tool.name, format!.parameters?.(readerOf(tool), isEnforced(tool))])),
    mayFollowText: schema === undefined,
    isConstrained,
  };
  if (!isConstrained) return { calls };

  const satisfiable = (reader: SchemaReader, write: (json: JsonGrammar) => Expression | undefined) => {
    const expression = write(new JsonGrammar(rules, reader));
    if (expression === undefined) throw reader.failure("allows no value that can be written");
    return expression;
  };
  const answers = [];
  if (schema && !mustCall) {
    const reader = new SchemaReader(schema, "The schema", true, (count) => rules.step(count));
    answers.push(satisfiable(reader, (json) => json.value([schema])));
  }
  if (format) {
    const each = tools.map((tool) =>
      satisfiable(readerOf(isEnforced(tool) ? tool : { name: tool.name }), (json) =>
        format.call(tool.name, json),
      ),
    );
    const call = rules.add(either(each)!);
    const rest = `${format.prefix} ${call} ${isParallel ? `(${format.separator} ${call})*` : ""} ${format.suffix}`;
    answers.push(`${literal(format.opening)} ${rest}`);
    if (!schema && !mustCall) answers.push(freeText(rules, format, rest));
  }
  return { calls, grammar: rules.finish(afterReasoning(rules, reasoning, rules.add(either(answers)!))) };
}

/** Text that is free until it opens a call. */
function freeText(rules: Rules, { opening }: CallFormat, rest: Expression): Expression {
  return opening ? rules.textUnless(opening, rest) : String.raw`[^{ \t\r\n] [^\0]*`;
}

function afterReasoning(rules: Rules, reasoning: AnswerForm["reasoning"], answer: Expression): Expression {
  const spaced = (next: Expression) =>
    either(["", " ", "\n", "\n\n"].map((space) => `${literal(space)} ${next}`))!;
  if (!reasoning) return spaced(answer);
  const reasoned = `${rules.textThrough(reasoning.close)} ${spaced(answer)}`;
  return reasoning.isOpen
    ? reasoned
    : spaced(rules.add(either([answer, `${literal(reasoning.open)} ${reasoned}`])!));
}
