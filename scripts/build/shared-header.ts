import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ERROR_CODES } from "../../lib/errors.js";
import * as shared from "../../lib/native/shared-constants.js";

const { DLPACK_CODES, ...constants } = shared;

/** `MAX_DIMENSIONS` becomes `kMaxDimensions`, and `bigInt` becomes `kBigInt`. */
function cppName(name: string): string {
  const words = name === name.toUpperCase() ? name.toLowerCase().split("_") : [name];
  return `k${words.map((word) => word[0]!.toUpperCase() + word.slice(1)).join("")}`;
}

/** A number becomes a constant, and an object of numbers a namespace of them. */
function declare([name, value]: [string, number | Record<string, number>]): string[] {
  return typeof value === "number"
    ? [`constexpr int ${cppName(name)} = ${value};`]
    : [`namespace ${name.toLowerCase()} {`, ...Object.entries(value).flatMap(declare), "}"];
}

/** Writes `shared_constants.h` into `folder`. An up-to-date file is left alone, so that nothing is rebuilt. */
export function writeSharedHeader(folder: string): void {
  const text = [
    "// Generated from lib/native/shared-constants.ts and lib/errors.ts.",
    "#pragma once",
    "#include <dlpack/dlpack.h>",
    "namespace nk {",
    ...Object.entries(constants).flatMap(declare),
    ...Object.entries(DLPACK_CODES).map(([name, code]) => `static_assert(${name} == ${code});`),
    `inline constexpr const char* kErrorCodes[] = {${ERROR_CODES.map((code) => `"${code}"`).join(", ")}};`,
    "}\n",
  ].join("\n");
  const path = join(folder, "shared_constants.h");
  if (existsSync(path) && readFileSync(path, "utf8") === text) return;
  mkdirSync(folder, { recursive: true });
  writeFileSync(path, text);
}
