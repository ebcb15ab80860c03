import fc from "fast-check";
import { expect, test } from "vitest";
import { encodeWithin } from "../../lib/llm/text/prompt-limit.js";
import { failure } from "./models.js";

/** Up to 100 spaces are one token, as is any other character. */
const encode = (text: string) => (text.match(/ {1,100}|./gs) ?? []).map((token) => token.length);

test("a text is refused if and only if it has too many tokens, however their density changes", () => {
  const run = fc.tuple(fc.constantFrom(" ", "a"), fc.nat(300), fc.constantFrom(1, 100));
  const property = fc.property(fc.array(run), fc.integer({ min: -3, max: 3 }), (runs, spare) => {
    const text = runs.map(([unit, count, scale]) => unit.repeat(count * (unit === " " ? scale : 1))).join("");
    const ids = encode(text);
    const call = () => encodeWithin(ids.length + spare, text, encode);
    if (spare >= 0) expect(call()).toEqual(ids);
    else expect(call).toThrow(expect.objectContaining(failure("PROMPT_TOO_LONG")));
  });
  fc.assert(property, { seed: 1 });
});

test.each([
  ["dense", "a".repeat(2_000_000), 50_000],
  ["sparser", `a${" ".repeat(15)}`.repeat(125_000), 250_000],
])("a %s text far past the limit is refused from its start", (_, text, most) => {
  let read = 0;
  const counting = (part: string) => ((read += part.length), encode(part));
  expect(() => encodeWithin(10_000, text, counting)).toThrow(/2000000 characters.*10000 tokens/);
  expect(read).toBeLessThan(most);
});

test("a sparse text that fits is not read over and over", () => {
  const text = " ".repeat(1_000_000);
  let read = 0;
  expect(encodeWithin(10_000, text, (part) => ((read += part.length), encode(part)))).toHaveLength(10_000);
  expect(read).toBeLessThan(2 * text.length);
});
