// Chat templates against Python's Jinja: those of real models, and the corners of the language.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { templateInput } from "../../lib/llm/text/chat-input.js";
import { ChatTemplate } from "../../lib/llm/text/chat-template.js";
import { ensurePackages } from "../../lib/toolchain/packages.js";
import { conversations } from "./conversations.js";

const SPECIAL_TOKENS = { bos_token: "<s>", eos_token: "</s>" };
let packages: string;
beforeAll(async () => {
  packages = await ensurePackages("chat-templates");
  vi.setSystemTime(new Date(2031, 2, 4, 15, 6, 7));
});
afterAll(() => void vi.useRealTimers());

/** Requires Jinja's text, or a refusal where Jinja fails. Gives how many texts were compared. */
function compare(templates: string[], inputs, names = templates): number {
  const defaults = { ...SPECIAL_TOKENS, tools: null, documents: null, add_generation_prompt: true };
  const output = execFileSync(
    "python3",
    ["-B", "-W", "ignore", join(import.meta.dirname, "jinja-reference.py")],
    {
      input: JSON.stringify({
        templates,
        inputs: inputs.map((input) => ({ ...defaults, ...input })),
        now: Date.now(),
      }),
      env: { ...process.env, PYTHONPATH: packages, PYTHONUTF8: "1" },
      maxBuffer: Infinity,
    },
  );
  const expected = JSON.parse(output.toString());
  templates.forEach((source, index) => {
    const template = new ChatTemplate(
      new Map([["default", source]]),
      new Map(Object.entries(SPECIAL_TOKENS)),
    );
    const texts = inputs.map(({ messages, ...variables }) => {
      try {
        return template.render(templateInput(messages, variables)).value;
      } catch (error) {
        expect(error.code).toMatch(/INVALID_ARGUMENT|UNSUPPORTED_MODEL/);
        return null;
      }
    });
    const at = texts.findIndex((text, input) => text !== expected[index][input]);
    if (at >= 0)
      expect.soft(texts[at], `${names[index]} on ${JSON.stringify(inputs[at])}`).toBe(expected[index][at]);
  });
  return expected.flat().filter((text) => text !== null).length;
}

const chat = { messages: [{ role: "user", content: "Hi" }] };

test("the templates of real models give Jinja's prompts", () => {
  const folder = join(packages, "trl/chat_templates");
  const names = readdirSync(folder).filter((name) => /(?<!_training)\.jinja$/.test(name));
  const templates = names.map((name) => readFileSync(join(folder, name), "utf8"));
  expect(compare(templates, conversations(25), names)).toBeGreaterThan(1000);
});

test("statements do what Jinja's do", () => {
  const templates = [
    "{% if tools is none and documents is none %}none{% endif %}{{ unk_token is defined }}",
    "{% for x in [1, 2] %}{{ y }}{% set y = x %}{{ y }}{% endfor %}{{ y }}",
    "{% for x in 'a😀c' if x != 'c' %}{{ [loop.index, loop.revindex0, loop.last, loop.previtem, loop.nextitem, loop.cycle(1, 2)] }}{% endfor %}",
    "{% set n = namespace({'go': true}) %}{% for x in range(5) if n.go %}{{ x }}{% set n.go = x < 2 %}{% endfor %}",
    "{% for x in range(9, 0, -2) %}a{% if x == 7 %}{% continue %}{% elif x < 4 %}{% break %}{% endif %}{{ x }}{% else %}b{% endfor %}",
    "{% for x in missing %}{% else %}empty{% endfor %}{% for a, (b, c) in [[1, 'xy']] %}{{ c, b }}{% endfor %}",
    "{% macro f(a, b=a ~ '!') %}{{ a }}{{ b }}{{ late }}{{ varargs }}{{ kwargs }}{% endmacro %}{% set late = 1 %}{{ f('x') }}{{ f(*[1, 2, 3], **{'z': 4}) }}",
    "{% macro f() %}({{ caller(2) }}){% endmacro %}{% call(x) f() %}{{ x * 2 }}{% endcall %}",
    "{% set x | upper %}a{% set y = 1 %}{% endset %}{{ x }}{{ y }}{% filter trim | upper %} ab {% endfilter %}",
    "{% set g = [1, 2, 3] | select %}{{ g | first }}{{ g | list }}{{ g | list }}{{ 'true' if [] | select }}",
    "{% raw %} {{ x }} {% endraw %}\n{{ '{% a %}\n  {# b #}\n' }}{{ {'a': {'b': 1}}}}",
    String.raw`{{ 'a\d\x41\u00e9\U0001f600\101\'' "b" }}{{ 1_000 }} {{ 1e3 }} {{ [[1]].0.0 }}`,
    "{{ strftime_now('%d %b %Y, %-d %B %y %A %a %H:%M:%S %I%p %m%%') }}",
    "{{ '{} {{}} {a}'.format(none, a=[1]) }}{{ 1 < 2 < 2 }}{{ -2 ** 2 }}{{ 1 ~ 2 * 3 }}{{ not 1 in [1] }}",
    "{{ {'b': [], 'a': {1: 'é', none: 1.0}} | tojson(indent=2) }}{{ {'b': 'é😀', 'a': 1} | tojson(true, separators=(',', ':'), sort_keys=true) }}",
    "{{ messages | selectattr('role', 'in', ['user']) | map(attribute='x.y' if false else 'content') | join(', ') }}",
    "{{ messages.append(1) }}",
    "{% set messages.x = 1 %}",
    "{{ messages.constructor }}{{ messages[0].__proto__ }}{{ 'a'.length }}{{ toString }}",
    "{{ range(100001) }}",
    "{% if x %}",
    "{{ 'a }}",
  ];
  expect(compare(templates, [chat])).toBe(templates.length - 5);
});

test("whitespace around tags is Jinja's", () => {
  const sign = fc.constantFrom("", "", "-", "+");
  const tag = fc.tuple(sign, fc.constantFrom("% set x = 1 %", "# c #", "{ 1 }"), sign);
  const piece = fc.oneof(
    fc.constantFrom(" ", "\t", "\n", "\r\n", "\r", "a", "\xa0", "-}", "%}"),
    tag.map(([before, body, after]) => `{${body[0]}${before}${body.slice(1, -1)}${after}${body.at(-1)}}`),
  );
  const templates = fc.sample(fc.string({ unit: piece }), { seed: 1, numRuns: 400 });
  expect(compare(templates, [chat])).toBeGreaterThan(250);
});

test("operators, filters, tests and methods do what Python's do, on every kind of value", () => {
  const values = [
    null,
    true,
    0,
    -3,
    2.5,
    1e-7,
    "",
    "a",
    "\n\x85 it's a-B 😀\n\nb\ufeff\n",
    "12",
    [],
    [2, "a", null],
    ["b", "A", "a"],
    {},
    { items: 1, a: "<" },
  ];
  const inputs = [...values, undefined].flatMap((a) => values.map((b) => ({ ...chat, a, b })));
  const each = (names: string, spell: (name: string) => string) => names.split(" ").map(spell);
  const expressions = [
    ...each("+ - * / // ~ == != < >= in and or", (operator) => `a ${operator} b`),
    ...each(
      "string length list first trim lower upper capitalize title int float abs tojson e sort min max sum dictsort default",
      (name) => `a | ${name}`,
    ),
    ...each("items unique reverse select reject('none') map('string')", (name) => `a | ${name} | list`),
    ...each("default(b) default(b,true) join(b) trim(b) replace('a',b)", (name) => `a | ${name}`),
    ...each(
      "defined none true boolean integer float number string mapping sequence iterable callable lower upper eq(b)",
      (name) => `a is ${name}`,
    ),
    ...each(
      "strip lstrip rstrip split rsplit startswith endswith find rfind count join get",
      (name) => `a.${name}(b)`,
    ),
    ...each(
      "strip() title() splitlines() split(none,1) rsplit(none,1) split('\\n',1)",
      (name) => `a.${name}`,
    ),
    ...[
      "a[b]",
      "a.a",
      "a[1:]",
      "a[::-1]",
      "a[-2:0:-2]",
      "a[:-3]",
      "[a, b]",
      "-a",
      "a | safe + b",
      "a.items() | list",
      "7 % a",
      "a | string | indent",
      "a | string | indent(2, true, blank=true)",
    ],
  ];
  const templates = expressions.map((expression) => `{{ ${expression} }}`);
  expect(compare(templates, inputs)).toBeGreaterThan(10_000);
});
