// Runs the pinned clang-format, with the given flags, on every C, C++ and CUDA source.
import { ensureProgram } from "../lib/toolchain/tools.js";
import { main, reportFetches, run, sourceFiles } from "./shell.js";

await main(async () => {
  const files = sourceFiles("*.c", "*.cc", "*.cpp", "*.h", "*.cu", "*.cuh");
  run(await ensureProgram("clang-format", reportFetches), [...process.argv.slice(2), ...files]);
});
