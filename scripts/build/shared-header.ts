import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ERROR_CODES } from "../../lib/base/errors.js";
import * as kernelConstants from "../../lib/runtime/native/kernel-constants.js";
import * as shared from "../../lib/runtime/native/shared-constants.js";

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

function header(source: string, declarations: string[], ...includes: string[]): string {
  const lines = [
    `// Generated from ${source}.`,
    "#pragma once",
    ...includes,
    "namespace nk {",
    ...declarations,
    "}",
  ];
  return `${lines.join("\n")}\n`;
}

/** The text of each header that C++ gets from TypeScript, by its file name. */
export const SHARED_HEADERS = {
  "shared_constants.h": header(
    "lib/runtime/native/shared-constants.ts and lib/base/errors.ts",
    [
      ...Object.entries(constants).flatMap(declare),
      ...Object.entries(DLPACK_CODES).map(([name, code]) => `static_assert(${name} == ${code});`),
      `inline constexpr const char* kErrorCodes[] = {${ERROR_CODES.map((code) => `"${code}"`).join(", ")}};`,
    ],
    "#include <dlpack/dlpack.h>",
  ),
  "kernel_constants.h": header(
    "lib/runtime/native/kernel-constants.ts",
    Object.entries(kernelConstants).flatMap(declare),
  ),
};

/** Writes the headers into `folder`. An up-to-date file is left alone, so that nothing is rebuilt. */
export function writeSharedHeaders(folder: string): void {
  mkdirSync(folder, { recursive: true });
  for (const [name, text] of Object.entries(SHARED_HEADERS)) {
    const path = join(folder, name);
    if (!existsSync(path) || readFileSync(path, "utf8") !== text) writeFileSync(path, text);
  }
}
