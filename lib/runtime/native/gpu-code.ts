/** Which GPUs and drivers can run compiled CUDA code. Built-in kernels and the Hub's variants share this rule. */
import { compareVersions, type Version } from "../../base/version.js";

export interface Gpu {
  /** The newest CUDA version that the driver supports. */
  readonly driver: Version;
  readonly capability: Version;
}

/** Device code for one architecture. */
export interface GpuCode {
  /** The toolkit that compiled it. */
  readonly cuda: Version;
  readonly capability: Version;
  /** nvcc's suffix: `a` for code that suits one architecture alone, `f` for one family. */
  readonly suffix?: "a" | "f";
  /** PTX is compiled by the driver on first use. The alternative is machine code. */
  readonly ptx: boolean;
}

/** Jetson Orin and Thor, which before CUDA 13.2 share no machine code with the desktop GPUs of their family. */
const JETSONS = ["8.7", "10.1", "11.0"];
const JETSON_RUNS_DESKTOP_CODE: Version = [13, 2];

const isJetson = (capability: Version) => JETSONS.includes(capability.join("."));

/** Why a GPU's architecture rules the code out, or nothing if it does not. */
export function architectureRefusal(code: GpuCode, { capability, driver }: Gpu): string | undefined {
  const order = compareVersions(capability, code.capability);
  if (order === 0) return undefined;
  const needed = `needs compute capability ${code.capability.join(".")}`;
  if (code.suffix === "a" || (!code.ptx && isJetson(code.capability))) return needed;
  if (code.ptx && !code.suffix) return order < 0 ? `${needed} or newer` : undefined;
  if (order < 0 || capability[0] !== code.capability[0])
    return `${needed} or a later ${code.capability[0]}.x`;
  const tooOld = [code.cuda, driver].some((cuda) => compareVersions(cuda, JETSON_RUNS_DESKTOP_CODE) < 0);
  return !code.ptx && isJetson(capability) && tooOld
    ? "holds desktop machine code, which a Jetson cannot run"
    : undefined;
}

/** Why a driver rules the code out, or nothing if it does not. */
export function driverRefusal(
  { cuda, ptx }: Pick<GpuCode, "cuda" | "ptx">,
  { driver }: Gpu,
): string | undefined {
  // Machine code runs on any driver of its major version, but only a driver as new as the toolkit reads its PTX.
  const oldest: Version = ptx ? cuda : [cuda[0], 0];
  return compareVersions(driver, oldest) < 0
    ? `needs a driver for CUDA ${oldest.join(".")} or newer`
    : undefined;
}
