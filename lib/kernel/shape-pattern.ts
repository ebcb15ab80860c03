import type { Shape } from "../runtime/tensor/layout.js";

/**
 * A shape with one term per dimension: a number, a name, a product such as `"2*d"`, a quotient rounded up
 * such as `"n/512"`, or `"*"` for any size. One term may be `"...name"`, for any number of dimensions. A name
 * stands for the same size throughout a call.
 */
export type ShapePattern = readonly (number | string)[];

/** What each name stands for so far. A `"...name"` keeps its dots. */
export type Sizes = Map<string, number | Shape>;

const TERM = /^(\*|\.\.\.\w*|\w+(\*\w+)*(\/[1-9]\d*)?)$/;
const isRest = (term: unknown) => typeof term === "string" && term.startsWith("...");

/** Whether a product or a quotient is among the terms. Matching those may have to wait for another shape's names. */
export const hasArithmetic = (pattern: ShapePattern): boolean =>
  pattern.some((term) => typeof term === "string" && /.[*/]/.test(term));

export function isShapePattern(value: unknown): value is ShapePattern {
  const isTerm = (term: unknown) =>
    (typeof term === "string" || typeof term === "number") && TERM.test(String(term));
  return Array.isArray(value) && value.every(isTerm) && value.filter(isRest).length <= 1;
}

/** This cache needs no limit, since terms come only from signatures. */
const parsedTerms = new Map<string, { factors: (number | string)[]; divisor: string | undefined }>();

export function parseTerm(term: string) {
  let parsed = parsedTerms.get(term);
  if (!parsed) {
    const [product, divisor] = term.split("/");
    const factors = product!.split("*").map((factor) => (/^\d+$/.test(factor) ? Number(factor) : factor));
    parsedTerms.set(term, (parsed = { factors, divisor }));
  }
  return parsed;
}

/** The product of a term's known factors, and the names of the others. */
function factorize(term: string, sizes: Sizes): { known: number; unknown: string[] } {
  let known = 1;
  const unknown: string[] = [];
  const { factors, divisor } = parseTerm(term);
  for (const factor of factors) {
    const size = typeof factor === "number" ? factor : sizes.get(factor);
    if (typeof size === "number") known *= size;
    else unknown.push(factor as string);
  }
  if (divisor === undefined) return { known, unknown };
  // A quotient does not tell what was divided, so no name is learnt from it.
  return unknown.length === 0
    ? { known: Math.ceil(known / Number(divisor)), unknown }
    : { known: 1, unknown: [...unknown, divisor] };
}

function matchTerm(term: number | string, size: number, sizes: Sizes): boolean {
  if (typeof term === "number") return term === size;
  if (term === "*") return true;
  const { known, unknown } = factorize(term, sizes);
  if (unknown.length === 0 || known === 0) return size === known;
  if (size % known !== 0) return false;
  if (unknown.length === 1) sizes.set(unknown[0]!, size / known);
  return true;
}

/** Whether the shape fits. Names that were not known yet are added to `sizes`. */
export function matchShape(pattern: ShapePattern, shape: Shape, sizes: Sizes): boolean {
  const restAt = pattern.findIndex(isRest);
  const extra = shape.length - pattern.length;
  if (restAt < 0 ? extra !== 0 : extra < -1) return false;
  return pattern.every((term, i) => {
    if (i !== restAt) return matchTerm(term, shape[i > restAt ? i + extra : i]!, sizes);
    const dimensions = shape.slice(i, i + extra + 1);
    const name = term as string;
    if (name === "...") return true;
    if (!sizes.has(name)) sizes.set(name, dimensions);
    return String(sizes.get(name)) === String(dimensions);
  });
}

/** The pattern with what is known filled in: a shape, if that is everything. */
export function substitute(pattern: ShapePattern, sizes: Sizes): (number | string)[] {
  const filled: (number | string)[] = [];
  for (const term of pattern) {
    if (typeof term === "number" || term === "*") filled.push(term);
    else if (isRest(term)) filled.push(...((sizes.get(term) as Shape | undefined) ?? [term]));
    else {
      const { known, unknown } = factorize(term, sizes);
      filled.push(unknown.length === 0 ? known : term);
    }
  }
  return filled;
}
