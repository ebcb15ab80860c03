/** Runs PyTorch: the one in `$PYTHON`, or else the one that toolchain.json pins. */
import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { Tensor, type DType } from "node-kernels";
import { ensurePackages } from "../../../lib/toolchain/packages.js";

export interface Question {
  expression: string;
  /** Contiguous, on the CPU. */
  inputs: Record<string, Tensor>;
}

export type Answer = { outputs: Tensor[]; error?: undefined } | { error: string };

/** The row-major bytes of a tensor on any device. */
export async function bytesOf(tensor: Tensor): Promise<Buffer> {
  if (tensor.numel === 0) return Buffer.alloc(0);
  using packed = tensor.clone();
  using flat = packed.reshape([-1]);
  using bytes = flat.bitcast("uint8");
  const array = await bytes.toArray();
  return Buffer.from(array.buffer, array.byteOffset, array.byteLength);
}

async function encode(tensor: Tensor) {
  return { dtype: tensor.dtype, shape: tensor.shape, bytes: (await bytesOf(tensor)).toString("base64") };
}

function decode({ dtype, shape, bytes }: { dtype: DType; shape: number[]; bytes: string }): Tensor {
  if (bytes === "") return Tensor.empty(shape, { dtype, device: "cpu" });
  return Tensor.from(Buffer.from(bytes, "base64"), { device: "cpu" }).bitcast(dtype).reshape(shape);
}

/** Evaluates all the expressions in one process, since importing PyTorch takes seconds. */
export async function askPyTorch(questions: Question[]): Promise<Answer[]> {
  const batch = [];
  for (const { expression, inputs } of questions) {
    const entries = Object.entries(inputs).map(async ([name, tensor]) => [name, await encode(tensor)]);
    batch.push({ expression, inputs: Object.fromEntries(await Promise.all(entries)) });
  }
  const python = process.env.PYTHON ?? join(await ensurePackages("pytorch-cpu"), "bin/python");
  const running = promisify(execFile)(python, [join(import.meta.dirname, "reference.py")], {
    maxBuffer: Infinity,
  });
  // If Python exits early, its own error says more than the broken pipe does.
  running.child.stdin!.on("error", () => {}).end(JSON.stringify(batch));
  return JSON.parse((await running).stdout).map((answer) =>
    answer.outputs ? { outputs: answer.outputs.map(decode) } : answer,
  );
}
