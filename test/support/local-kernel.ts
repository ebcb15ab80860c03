import { readFile } from "node:fs/promises";
import { detectHost } from "../../lib/loaders/detect-host.js";
import { addOneVariant } from "./add-one-variant.js";
import { scratchFolder } from "./hub/index.js";
import { buildFixture } from "./native.js";

/** Compiles a tvm-ffi source file into a kernel project's `build` folder. For inside a test. */
export async function localKernel(source: string, signatures?: object) {
  const binary = await readFile(await buildFixture(source, { tvmFfi: true }));
  const host = detectHost(source.endsWith(".cu") ? "cuda" : "cpu");
  return scratchFolder(addOneVariant(host, binary, { metadata: { "node-kernels": signatures } }));
}

export const SLOW_OPS = "test/fixtures/ops/slow.cu";

export const SLOW_SIGNATURES = {
  main: "slow_copy",
  ops: {
    slow_copy: {
      parameters: [
        { name: "out", type: "tensor", role: "output", like: "x" },
        { name: "x", type: "tensor" },
        { name: "milliseconds", type: "int", default: 30 },
      ],
    },
  },
};
