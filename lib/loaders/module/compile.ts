import type { DeviceName } from "../../runtime/device/device.js";
import type { Module } from "./module.js";

export interface CompileOptions {
  /** Instances of kernel templates to compile, such as `"scale<float>"`. */
  readonly names?: readonly string[];
  /** NVRTC's options, such as `"-DTILE=64"` and `"--use_fast_math"`. */
  readonly flags?: readonly string[];
  /** Files to `#include`, by name. */
  readonly headers?: Readonly<Record<string, string>>;
  /** Folders to search for other files. CUDA's own headers are always found. */
  readonly includeDirs?: readonly string[];
  /** `"sm_90a"` for a cubin, `"compute_80"` for PTX; by default the device's. With it, no GPU is needed. */
  readonly arch?: string;
  readonly device?: DeviceName;
  /** Receives a line of text when NVRTC has to be downloaded. */
  readonly onProgress?: (message: string) => void;
}

/** Compiles CUDA C++ with NVRTC, off the event loop. The result is kept on disk for the next time. */
export async function compile(source: string, options: CompileOptions = {}): Promise<Module> {
  const { compileModule } = await import("./compile-module.js");
  return compileModule(source, options);
}
