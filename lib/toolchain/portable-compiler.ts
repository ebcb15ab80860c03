import { join } from "node:path";
import { hostPlatform, toolchain } from "../base/declaration.js";
import { declared, ensurePackages, type FetchOptions } from "./packages.js";

/** A current GCC whose output needs no newer glibc and libstdc++ than manylinux_2_28 allows. */
export interface PortableCompiler {
  readonly cc: string;
  readonly cxx: string;
  /** The target's glibc, laid out as a root file system. */
  readonly sysroot: string;
  /** The oldest `libstdc++.so.6` that the output runs on. */
  readonly oldestLibstdcxx: string;
  /** Arguments for `cxx` that must come last when it links. */
  readonly linkArguments: readonly string[];
}

/** Fetches the pinned compiler for `options.platform`, a cross-compiler when that is not this machine's. */
export async function ensurePortableCompiler(options: FetchOptions = {}): Promise<PortableCompiler> {
  const { platform = hostPlatform } = options;
  const triple = `${declared("supported platform", toolchain.platforms, platform).cpu}-conda-linux-gnu`;
  const onHost = { ...options, platform: hostPlatform };
  const root = await ensurePackages(`gcc-for-${platform}`, onHost);
  const oldLibraries =
    platform === hostPlatform
      ? await ensurePackages("libstdcxx", onHost)
      : join(await ensurePackages(`libstdcxx-for-${platform}`, onHost), triple);
  const oldestLibstdcxx = join(oldLibraries, "lib", "libstdc++.so.6");
  return {
    cc: join(root, "bin", `${triple}-gcc`),
    cxx: join(root, "bin", `${triple}-g++`),
    sysroot: join(root, triple, "sysroot"),
    oldestLibstdcxx,
    linkArguments: [
      // The C++ runtime stays shared, so exceptions cross libraries. The few functions that its oldest
      // version lacks are copied from the compiler's archive, and kept private.
      "-nostdlib++",
      oldestLibstdcxx,
      "-l:libstdc++.a",
      "-lm",
      "-Wl,--exclude-libs,libstdc++.a",
    ],
  };
}
