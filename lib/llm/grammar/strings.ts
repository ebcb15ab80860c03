/**
 * The grammar of JSON strings. Each rule reads one character and ends by naming the rule for the rest, down to the
 * closing quote. In that form the engine can work out nearly all of a mask when it compiles.
 */
import type { CharSet, DFA } from "refa";
import { MAX_PROBES, probeText, SHORTEST_PROBED } from "./length-limits.js";
import { automatonOf } from "./patterns.js";
import { branching, literal, type Expression, type Rules } from "./rules.js";
import { asciiSequence, utf8Sequences } from "./utf8.js";

export interface StringLimits {
  readonly patterns: readonly string[];
  readonly minLength: number;
  readonly maxLength: number;
}

/** A whole pattern such as `^.{1,255}$`: one class of characters, repeated up to a hundred times or more. */
const COUNTED_CLASS = /^\^(\.|\\[dsw]|\[(?:\\.|[^\\\]])*\])\{(\d+),(\d{3,})\}\$$/is;

/** Moves such a pattern's counts into the limits on length, which need no rule for each character. */
export function withCountsAsLengths({ patterns, minLength, maxLength }: StringLimits): StringLimits {
  const uncounted = patterns.map((pattern) => {
    const [, characters, least, most] = COUNTED_CLASS.exec(pattern) ?? [];
    if (!characters) return pattern;
    minLength = Math.max(minLength, Number(least));
    maxLength = Math.min(maxLength, Number(most));
    return `^${characters}*$`;
  });
  return { patterns: uncounted, minLength, maxLength };
}

const QUOTE = literal('"');
/** Tells the engine what may follow a string, so that it can rule out most tokens that go on past the quote. */
const FOLLOWER = String.raw`(= [,:}\]\n ])`;
/** The characters that JSON writes as they are. */
const PLAIN = [
  { min: 0x20, max: 0x21 },
  { min: 0x23, max: 0x5b },
  { min: 0x5d, max: 0xd7ff },
  { min: 0xe000, max: 0x10ffff },
];
const SHORT_ESCAPES = [...'"\\\n\r\t\b\f'];
const HEX = "[0-9a-fA-F]";

const bytesOf = (ranges: CharSet["ranges"]) => ranges.flatMap(({ min, max }) => utf8Sequences(min, max));

/** The ways that JSON writes the characters of a set. A rare control character is written only if nothing else can be. */
function spellingsOf(set: CharSet): Expression[][] {
  const { ranges } = set.intersect(set.without(set).union(PLAIN));
  const escaped = (character: string) => asciiSequence(JSON.stringify(character).slice(1, -1));
  const short = SHORT_ESCAPES.filter((character) => set.has(character.charCodeAt(0)));
  const usual = [...short.map(escaped), ...bytesOf(ranges)];
  return usual.length > 0 ? usual : [escaped(String.fromCodePoint(set.ranges[0]!.min))];
}

/** Any characters, and at least `minLength` of them. */
function freeText(rules: Rules, minLength: number, probe: Expression | undefined): Expression {
  const body = (next: string, mayEnd: boolean) => {
    // Two escaped surrogates are one character, so they must not count towards the minimum.
    const escapes = [[String.raw`["\\/bfnrt]`], ['"u"', mayEnd ? HEX : "[0-9a-cefA-CEF]", HEX, HEX, HEX]];
    const characters = [...bytesOf(PLAIN), ...escapes.map((escape) => [literal("\\"), ...escape])];
    const others = [...(mayEnd ? [[QUOTE]] : []), ...(probe ? [mayEnd ? [probe, QUOTE] : [probe]] : [])];
    return `${branching([...characters.map((bytes) => [...bytes, next]), ...others])} ${FOLLOWER}`;
  };
  let rest = rules.once(`text ${probe}`, () => {
    const name = rules.reserve();
    return rules.define(name, body(name, true));
  });
  for (let count = 0; count < minLength; count++) rest = rules.add(body(rest, false));
  return rest;
}

/** For each state, the fewest characters that complete a match. */
function distancesOf(automaton: DFA): Map<DFA.Node, number> {
  const sources = new Map([...automaton.nodes()].map((state) => [state, [] as DFA.Node[]]));
  for (const state of sources.keys()) for (const next of state.out.values()) sources.get(next)!.push(state);
  const distances = new Map([...automaton.finals].map((state) => [state, 0]));
  for (const [state, distance] of distances)
    for (const source of sources.get(state)!) if (!distances.has(source)) distances.set(source, distance + 1);
  return distances;
}

/** Writes a rule for each state, with the edges that `takes` keeps and any `extra` choice. Gives their names. */
function stateRules(
  rules: Rules,
  automaton: DFA,
  takes: (state: DFA.Node, next: DFA.Node) => boolean,
  extra?: (state: DFA.Node) => Expression[],
): Map<DFA.Node, string> {
  const names = new Map([...automaton.nodes()].map((state) => [state, rules.reserve()]));
  for (const [state, name] of names) {
    const choices = [...state.out.invert(automaton.maxCharacter)].flatMap(([next, set]) =>
      takes(state, next) ? spellingsOf(set).map((spelling) => [...spelling, names.get(next)!]) : [],
    );
    if (automaton.finals.has(state)) choices.push([QUOTE]);
    if (extra) choices.push(extra(state));
    rules.step(choices.length);
    rules.define(name, `${branching(choices)} ${FOLLOWER}`);
  }
  return names;
}

function matchingText(
  rules: Rules,
  { patterns, minLength, maxLength }: StringLimits,
): Expression | undefined {
  const within = (least: number, most: number | "") =>
    automatonOf([...patterns, `^[^]{${least},${most}}$`], (count) => rules.step(count));
  const whole = (automaton: DFA) =>
    automaton.isEmpty ? undefined : stateRules(rules, automaton, () => true).get(automaton.initial);
  const automaton = within(minLength, "");
  if (maxLength === Infinity || automaton.isEmpty) return whole(automaton);
  // A generous limit is counted, less the room to finish the match from any state. The probe leads to the shortest finish.
  const distances = distancesOf(automaton);
  // By then the string has its least length, so that needs no room.
  const lateDistances = minLength > 0 ? distancesOf(within(0, "")) : distances;
  const longestFinish = Math.max(...lateDistances.values());
  const counted = maxLength - longestFinish;
  const probe =
    maxLength >= 4 * Math.max(longestFinish, SHORTEST_PROBED) &&
    counted >= minLength &&
    probeFor(rules, counted);
  if (!probe) return whole(within(minLength, maxLength));
  const finishes = stateRules(
    rules,
    automaton,
    (state, next) => distances.get(next)! < distances.get(state)!,
  );
  return stateRules(
    rules,
    automaton,
    () => true,
    (state) => [probe, finishes.get(state)!],
  ).get(automaton.initial);
}

/** Undefined if this length is too short for a probe, or if all the probes are taken. */
function probeFor({ maxLengths }: Rules, maxLength: number): Expression | undefined {
  if (maxLength < SHORTEST_PROBED || maxLength === Infinity) return undefined;
  if (!maxLengths.includes(maxLength) && maxLengths.length < MAX_PROBES) maxLengths.push(maxLength);
  return maxLengths.includes(maxLength) ? literal(probeText(maxLengths.indexOf(maxLength))) : undefined;
}

export function stringRule(rules: Rules, limits: StringLimits) {
  const { patterns, minLength, maxLength } = limits;
  if (minLength > maxLength) return undefined;
  return rules.once(JSON.stringify([patterns, minLength, maxLength]), () => {
    const probe = patterns.length === 0 ? probeFor(rules, maxLength) : undefined;
    const isFree = patterns.length === 0 && (probe !== undefined || maxLength === Infinity);
    const text = isFree ? freeText(rules, minLength, probe) : matchingText(rules, limits);
    return text && `${QUOTE} ${text}`;
  });
}
