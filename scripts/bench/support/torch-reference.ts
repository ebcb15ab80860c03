import { join } from "node:path";
import { saveSafetensors, type Tensor } from "node-kernels";
import { inScratchFolder } from "../../shell.js";
import { runPeer } from "../harness.js";
import type { Case } from "./torch-case.js";

/** Of the relative error, in norm, against float64: a few roundings of the output's type. Integers are exact. */
const TOLERANCES: Record<string, number> = { float32: 1e-5, float16: 2e-3, bfloat16: 1e-2 };

export interface Comparison {
  readonly title: string;
  readonly error: number;
  readonly passed: boolean;
}

/** Has PyTorch compute each case in float64, in a process of its own. */
export function compareWithTorch(cases: readonly Case[]): Promise<Comparison[]> {
  return inScratchFolder(async (folder) => {
    const tensors = cases.flatMap(({ inputs, outputs }, i): [string, Tensor][] => [
      ...Object.entries(inputs).map(([name, tensor]): [string, Tensor] => [`${i}.in.${name}`, tensor]),
      ...outputs.map((tensor, j): [string, Tensor] => [`${i}.out.${j}`, tensor]),
    ]);
    const file = join(folder, "cases.safetensors");
    await saveSafetensors(file, Object.fromEntries(tensors));
    const rules = cases.map(({ rule, settings = {} }) => [rule, settings]);
    const errors = await runPeer<number[]>("torch_reference.py", file, JSON.stringify(rules));
    return cases.map(({ title, outputs }, i) => ({
      title,
      error: errors[i]!,
      passed: errors[i]! <= (TOLERANCES[outputs[0]!.dtype] ?? 0),
    }));
  });
}
