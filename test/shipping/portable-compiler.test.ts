import { execFileSync } from "node:child_process";
import { dirname, join } from "node:path";
import { expect, it } from "vitest";
import { checkAbi } from "../../lib/builder/abi-check.js";
import { packageRoot } from "../../lib/base/declaration.js";
import { ensurePortableCompiler } from "../../lib/toolchain/portable-compiler.js";
import { inScratchFolder } from "../../scripts/shell.js";
import { hasMicromamba } from "../support/native.js";

it("C++20 from the release compiler runs on the oldest libstdc++, and on this machine's", async ({
  skip,
}) => {
  skip(!hasMicromamba, "micromamba, which fetches that compiler, is not on PATH");
  const { cxx, linkArguments, oldestLibstdcxx } = await ensurePortableCompiler();
  await inScratchFolder((folder) => {
    const [source, program] = [
      join(packageRoot, "test/fixtures/native/new-cxx-library.cc"),
      join(folder, "program"),
    ];
    execFileSync(cxx, ["-std=c++20", "-pthread", source, "-o", program, ...linkArguments]);
    expect(checkAbi(program)).toEqual([]);
    for (const LD_LIBRARY_PATH of [dirname(oldestLibstdcxx), ""]) {
      expect(execFileSync(program, { env: { LD_LIBRARY_PATH }, encoding: "utf8" })).toBe("1.5 is caught\n");
    }
  });
});
