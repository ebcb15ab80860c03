import { join } from "node:path";
import { prebuildRoot } from "../../lib/runtime/native/prebuilds.js";
import { hostPlatform, packageRoot, toolchain } from "../../lib/base/declaration.js";
import { declared, toolchainDirectory } from "../../lib/toolchain/packages.js";
import { ensurePortableCompiler } from "../../lib/toolchain/portable-compiler.js";
import { ensureNvcc } from "../../lib/toolchain/tools.js";
import { reportFetches } from "../shell.js";
import type { Profile } from "./cmake.js";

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

/** Pinned compilers only, for any platform, leaving no trace of this machine's folders in the output. */
export function releaseProfile(platform: string): Profile {
  const { cpu } = declared("supported platform", toolchain.platforms, platform);
  const options = { ...reportFetches, platform };
  const trees = join(packageRoot, "build", platform);
  return {
    platform,
    trees,
    // Where prebuildify looks.
    output: join(trees, "build", "Release"),
    packQuality: 10,
    async hostCompiler() {
      const { cc, cxx, linkArguments } = await ensurePortableCompiler(options);
      const folders = [`${packageRoot}=.`, `${toolchainDirectory()}=toolchain`];
      return {
        CMAKE_SYSTEM_NAME: "Linux",
        CMAKE_SYSTEM_PROCESSOR: cpu,
        CMAKE_C_COMPILER: cc,
        CMAKE_CXX_COMPILER: cxx,
        CMAKE_CXX_STANDARD_LIBRARIES: linkArguments.map((argument) => JSON.stringify(argument)).join(" "),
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
