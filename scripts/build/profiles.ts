import { join } from "node:path";
import { prebuildRoot } from "../../lib/runtime/native/prebuilds.js";
import { hostPlatform, packageRoot, toolchain } from "../../lib/base/declaration.js";
import { declared, ensurePackages, toolchainDirectory } from "../../lib/toolchain/packages.js";
import { ensurePortableCompiler } from "../../lib/toolchain/portable-compiler.js";
import { ensureNvcc } from "../../lib/toolchain/tools.js";
import { reportFetches } from "../shell.js";
import type { Definitions, Profile } from "./cmake.js";

/** This machine's own compilers, writing straight to where the package loads from. */
export const developmentProfile: Profile = {
  platform: hostPlatform,
  trees: join(packageRoot, "build"),
  output: prebuildRoot(),
  packQuality: 4,
  hostCompiler: () => Promise.resolve({}),
  async cudaCompiler(major) {
    const nvcc = await ensureNvcc(major, { ...reportFetches, forBuiltins: true });
    return { NK_NVCC: nvcc.path };
  },
};

async function linuxCompiler(platform: string): Promise<Definitions> {
  const { cc, cxx, linkArguments } = await ensurePortableCompiler({ ...reportFetches, platform });
  return {
    CMAKE_SYSTEM_NAME: "Linux",
    CMAKE_C_COMPILER: cc,
    CMAKE_CXX_COMPILER: cxx,
    CMAKE_CXX_STANDARD_LIBRARIES: linkArguments.map((argument) => JSON.stringify(argument)).join(" "),
  };
}

/** The path of one of MinGW-w64's programs, such as `g++`. */
export async function mingwProgram(name: string): Promise<string> {
  return join(await ensurePackages("gcc-for-win32-x64", reportFetches), "bin", `x86_64-w64-mingw32-${name}`);
}

async function windowsCompiler(): Promise<Definitions> {
  return {
    CMAKE_SYSTEM_NAME: "Windows",
    CMAKE_C_COMPILER: await mingwProgram("gcc"),
    CMAKE_CXX_COMPILER: await mingwProgram("g++"),
    CMAKE_RC_COMPILER: await mingwProgram("windres"),
  };
}

/** Pinned compilers only, for any platform, leaving no trace of this machine's folders in the output. */
export function releaseProfile(platform: string): Profile {
  const { os, cpu } = declared("supported platform", toolchain.platforms, platform);
  const trees = join(packageRoot, "build", platform);
  return {
    platform,
    trees,
    // Where prebuildify looks.
    output: join(trees, "build", "Release"),
    packQuality: 10,
    async hostCompiler() {
      const folders = [`${packageRoot}=.`, `${toolchainDirectory()}=toolchain`];
      return {
        ...(await (os === "windows" ? windowsCompiler() : linuxCompiler(platform))),
        CMAKE_SYSTEM_PROCESSOR: cpu,
        NK_HOST_FLAGS: folders.map((folder) => `-ffile-prefix-map=${folder}`).join(";"),
        NK_LINK_FLAGS: "-s",
      };
    },
    async cudaCompiler(major) {
      const nvcc = await ensureNvcc(major, { ...reportFetches, forBuiltins: true, pinned: true });
      return { NK_NVCC: nvcc.path };
    },
  };
}
