import { InvalidArgumentError } from "commander";
import { parseWholeNumber } from "./hub-options.js";

export function parseCount(text: string): number {
  const count = parseWholeNumber(text);
  if (count === 0) throw new InvalidArgumentError("It must be at least 1.");
  return count;
}
