import { dirname, join } from "node:path";
import { checkAbi } from "../../lib/builder/abi-check.js";
import { prebuildRoot } from "../../lib/runtime/native/prebuilds.js";
import { ensurePortableCompiler } from "../../lib/toolchain/portable-compiler.js";
import { hasMicromamba } from "../support/native.js";
import { evaluate } from "../support/process.js";

/** True of release binaries. Those of `npm run build` need the libraries of the machine that built them. */
export const runsOnOldestSystem =
  hasMicromamba && checkAbi(join(prebuildRoot(), "node-kernels.node")).length === 0;

/** As `evaluate`, with Node started by glibc 2.28's loader, on that glibc and on GCC 8's libstdc++. */
export async function evaluateOnOldestSystem(body: string) {
  const { cxx, sysroot, oldestLibstdcxx } = await ensurePortableCompiler();
  const glibc = join(sysroot, "lib64");
  const loader = join(glibc, process.arch === "x64" ? "ld-linux-x86-64.so.2" : "ld-linux-aarch64.so.1");
  // The compiler's own libraries come last, for a libgcc_s that runs on this glibc.
  const folders = [glibc, dirname(oldestLibstdcxx), join(cxx, "../../lib")];
  const checked = `
    const maps = (await import("node:fs")).readFileSync("/proc/self/maps", "utf8");
    if (!/libc-2\\.28\\.so/.test(maps) || !/libstdc\\+\\+\\.so\\.6\\.0\\.25/.test(maps)) throw new Error(maps);
    ${body}`;
  return evaluate(checked, {}, [loader, "--library-path", folders.join(":")]);
}
