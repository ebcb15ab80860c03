/** The grammar engine, xgrammar, with one vocabulary. Only a grammar thread loads it. */
import { createRequire } from "node:module";
import {
  FittingTokens,
  isProbeByte,
  MAX_PROBES,
  probeText,
  SHORTEST_PROBED,
  StringCursor,
} from "./length-limits.js";
import { allows, setAllowed, wordsFor } from "./masks.js";
import type { Grammar } from "./rules.js";

// What is used of the library, whose own declarations do not resolve under `NodeNext`.

export interface Compiled {
  dispose(): void;
}

interface LibraryMatcher {
  acceptToken(id: number): boolean;
  getNextTokenBitmask(): Promise<Int32Array>;
  dispose(): void;
}

interface Library {
  TokenizerInfo: {
    createTokenizerInfo(
      tokens: Uint8Array[],
      type: "raw",
      addsSpace: false,
      size: number,
      stop: number,
    ): Promise<object>;
  };
  GrammarCompiler: {
    createGrammarCompiler(
      info: object,
      caches: false,
    ): Promise<{ compileGrammar(ebnf: string): Promise<Compiled> }>;
  };
  GrammarMatcher: { createGrammarMatcher(compiled: Compiled): Promise<LibraryMatcher> };
}

/**
 * The package is a UMD bundle that declares itself an ES module. Imported, it expects CommonJS's variables as globals and
 * leaves its exports in another, which does no harm on a thread of its own.
 */
async function loadLibrary(): Promise<Library> {
  const require = createRequire(import.meta.url);
  Object.assign(globalThis, { require, __filename: require.resolve("@mlc-ai/web-xgrammar"), __dirname: "" });
  await import("@mlc-ai/web-xgrammar");
  return Reflect.get(globalThis, "xgrammar") as Library;
}

/** Follows one answer through a grammar. */
export interface Matcher {
  /** Takes in the token that was chosen, if any, and gives the mask for the next. The next call overwrites that array. */
  next(token?: number): Promise<Int32Array>;
  dispose(): void;
}

export type Engine = Awaited<ReturnType<typeof openEngine>>;

/** `tokens` has each token's bytes. One with none is never allowed. */
export async function openEngine(tokens: readonly Uint8Array[]) {
  const { TokenizerInfo, GrammarCompiler, GrammarMatcher } = await loadLibrary();
  // Made-up tokens follow the real ones, from the next word of the mask on: the length probes, then the end of the answer.
  const words = wordsFor(tokens.length);
  const firstProbe = words * 32;
  const end = firstProbe + MAX_PROBES + 1;
  const vocabulary = Array.from({ length: end + 1 }, (_, id) => {
    if (id >= firstProbe) return Buffer.from(probeText(id - firstProbe));
    return tokens[id] === undefined || tokens[id].some(isProbeByte) ? new Uint8Array() : tokens[id];
  });
  const info = await TokenizerInfo.createTokenizerInfo(vocabulary, "raw", false, vocabulary.length, end);
  const compiler = await GrammarCompiler.createGrammarCompiler(info, false);
  const fitting = new FittingTokens(tokens);

  /** `stopTokens` are allowed exactly where the grammar may end. */
  async function match(
    compiled: Compiled,
    { maxLengths }: Grammar,
    stopTokens: readonly number[],
  ): Promise<Matcher> {
    const matcher = await GrammarMatcher.createGrammarMatcher(compiled);
    const cursor = new StringCursor();
    const mask = new Int32Array(wordsFor(Math.max(tokens.length, ...stopTokens.map((id) => id + 1))));
    // No probe shows inside a character. The last limit seen then holds, or in a string just opened the shortest.
    let limit = Infinity;
    async function next(token?: number): Promise<Int32Array> {
      if (token !== undefined) {
        if (!matcher.acceptToken(token))
          throw new Error(`The grammar does not allow the token ${token} here.`);
        if (cursor.read(tokens[token]!).length > 0) limit = SHORTEST_PROBED;
      }
      const whole = await matcher.getNextTokenBitmask();
      mask.set(whole.subarray(0, words));
      if (maxLengths.length > 0) {
        const probed = maxLengths.filter((_, probe) => allows(whole, firstProbe + probe));
        if (allows(whole, firstProbe + MAX_PROBES)) limit = Infinity;
        else if (!cursor.isInsideCharacter) limit = Math.min(...probed);
        if (cursor.length >= limit && !cursor.isInsideCharacter) {
          matcher.acceptToken(firstProbe + maxLengths.indexOf(limit));
          return next();
        }
        const fits = fitting.mask(Math.max(limit - cursor.length, 0), cursor.escape);
        for (let word = 0; word < words; word++) mask[word]! &= fits[word]!;
      }
      for (const id of stopTokens) setAllowed(mask, id, allows(whole, end));
      return mask;
    }
    return { next, dispose: () => matcher.dispose() };
  }

  return { compile: ({ ebnf }: Grammar) => compiler.compileGrammar(ebnf), match };
}
