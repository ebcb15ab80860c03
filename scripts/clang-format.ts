// Runs the pinned clang-format, with the given flags, on every C, C++ and CUDA source.
import { existsSync } from "node:fs";
import { ensureProgram } from "../lib/toolchain/tools.js";
import { capture, main, reportFetches, run } from "./shell.js";

await main(async () => {
  const patterns = ["c", "cc", "cpp", "h", "cu", "cuh"].map((extension) => `*.${extension}`);
  const listed = capture("git", [
    "ls-files",
    "-z",
    "--cached",
    "--others",
    "--exclude-standard",
    ...patterns,
  ]);
  const files = listed.split("\0").filter((file) => existsSync(file));
  if (files.length > 0)
    run(await ensureProgram("clang-format", reportFetches), [...process.argv.slice(2), ...files]);
});
