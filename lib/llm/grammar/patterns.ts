/** Turns regular expressions into one minimal automaton, with the library refa. */
import { createRequire } from "node:module";
import type { Concatenation, DFA, Element, NFA, NodeFactory } from "refa";

/** It takes 40 ms to load, which only a schema that restricts its strings has to spend. */
const refa = () => createRequire(import.meta.url)("refa") as typeof import("refa");

/** A class such as `\p{L}` has hundreds of ranges. */
const PROPERTY_STEPS = 250;
const UNICODE = { maxCharacter: 0x10ffff };

/** `^`, which refa reads as "no character comes before". */
function isStart(element: Element | undefined): boolean {
  if (element?.type !== "Assertion" || element.kind !== "behind" || !element.negate) return false;
  const [only, ...others] = element.alternatives.flatMap(({ elements }) => elements);
  return others.length === 0 && only?.type === "CharacterClass" && only.characters.isAll;
}

function parse(source: string): Concatenation[] {
  // Patterns are in Unicode mode, which forbids a needless escape such as `\_`. Schemas from Python often have one.
  const strict = source.replace(/\\(.)/gs, (escape, character: string) =>
    /[ !"#%&',:;<=>@_`~-]/.test(character) ? `\\x${character.charCodeAt(0).toString(16)}` : escape,
  );
  const parser = refa().JS.Parser.fromLiteral({ source: strict || "(?:)", flags: "u" });
  return parser.parse({ backreferences: "throw", maxBackreferenceWords: 0 }).expression.alternatives;
}

/**
 * The strings in which every one of `patterns` finds a match. `step` is told of the work, and may throw to end
 * it. It also throws for what no automaton is built for: backreferences, lookbehind, and
 * assertions inside a repetition.
 */
export function automatonOf(patterns: readonly string[], step: (count?: number) => void): DFA {
  for (const source of patterns)
    step(source.length / 4 + PROPERTY_STEPS * (source.match(/\\p/gi)?.length ?? 0));
  const { DFA, NFA } = refa();
  const counting = <Node>(factory: NodeFactory<Node>) => ({
    createNode() {
      step();
      return factory.createNode();
    },
  });
  const [nfaNodes, dfaNodes] = [counting(NFA.nodeFactory), counting(DFA.nodeFactory)];
  const anything = () => NFA.all(UNICODE, nfaNodes);
  const minimal = (automaton: DFA) => (automaton.minimize(), automaton);

  /** One of `alternatives`, and then `rest`. If they begin the pattern, any text may come first unless `^` forbids it. */
  function followedBy(alternatives: readonly Concatenation[], rest: NFA, beginsPattern = false): NFA {
    const union = NFA.empty(UNICODE, nfaNodes);
    for (const { elements } of alternatives) {
      const [first] = elements;
      const handlesStart = beginsPattern && (isStart(first) || first?.type === "Alternation");
      let suffix = elements.slice(Number(handlesStart)).reduceRight(prepend, rest.copy(nfaNodes));
      if (handlesStart && first?.type === "Alternation")
        suffix = followedBy(first.alternatives, suffix, true);
      if (beginsPattern && !handlesStart) suffix.prepend(anything(), nfaNodes);
      union.unionInto(suffix, nfaNodes);
    }
    return union;
  }

  function prepend(rest: NFA, element: Element): NFA {
    if (element.type === "Alternation") return followedBy(element.alternatives, rest);
    if (element.type === "Assertion" && element.kind === "ahead") {
      const condition = DFA.fromFA(followedBy(element.alternatives, anything()), dfaNodes);
      if (element.negate) condition.complement(dfaNodes);
      return NFA.fromFA(minimal(DFA.fromIntersection(rest, minimal(condition), dfaNodes)), nfaNodes);
    }
    if (element.type === "Quantifier" && element.min === 0 && element.max === 1)
      rest.unionInto(followedBy(element.alternatives, rest), nfaNodes);
    else rest.prependInto(NFA.fromRegex(element, UNICODE, { assertions: "throw" }, nfaNodes), nfaNodes);
    return rest;
  }

  return patterns.reduce(
    (all, source) =>
      minimal(DFA.fromIntersection(all, followedBy(parse(source), anything(), true), dfaNodes)),
    DFA.all(UNICODE, dfaNodes),
  );
}
