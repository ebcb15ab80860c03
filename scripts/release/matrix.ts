// Prints the build matrix of toolchain.json as the outputs of a GitHub Actions step.
import { toolchain } from "../../lib/base/declaration.js";

const majors = toolchain.cuda.map(({ version }) => version[0]);
const outputs = {
  platforms: Object.keys(toolchain.platforms),
  cuda: majors,
  sm: [...toolchain.sm.filter((sm) => !toolchain.sameCodeAs[sm]), "ptx"],
  // Values of NODE_KERNELS_FLAVOUR that suit any GPU.
  flavours: majors.flatMap((major) => [`cuda${major}`, `cuda${major}-ptx`]),
};
for (const [name, values] of Object.entries(outputs)) console.log(`${name}=${JSON.stringify(values)}`);
