import { Event } from "../runtime/device/event.js";
import type { DeviceName } from "../runtime/device/device.js";
import { captureGraph } from "../runtime/tensor/graph.js";
import { synchronize } from "../runtime/device/stream.js";
import { KernelError } from "../base/errors.js";
import type { Argument, Arguments } from "../kernel/op.js";
import { dtypeInfo } from "../runtime/tensor/dtype.js";
import { scope } from "../runtime/tensor/scope.js";
import { Tensor } from "../runtime/tensor/tensor.js";

/** Microseconds per call, over several rounds of calls. */
export interface Timing {
  readonly median: number;
  readonly min: number;
  readonly max: number;
}

export interface Measurement {
  /** Calls made back to back from JavaScript, by the wall clock. */
  readonly call: Timing;
  /** The same calls replayed in a graph, by the GPU's clock. Absent on the CPU, or if they cannot be captured. */
  readonly gpu?: Timing;
  /** The size of every tensor that a call takes or returns. */
  readonly bytes: number;
}

const ROUNDS = 9;

function parseValue(text: string, device: DeviceName, seed: number): Argument {
  const [, dtype, sizes] = /^(\w+):(\d+(?:x\d+)*)$/.exec(text) ?? [];
  if (sizes !== undefined) {
    const { name, isFloat } = dtypeInfo(dtype, `The dtype of ${text}`);
    const shape = sizes.split("x").map(Number);
    // Integer tensors often hold indices, and only zero is always in range.
    return isFloat
      ? Tensor.randn(shape, { dtype: name, device, seed })
      : Tensor.zeros(shape, { dtype: name, device });
  }
  try {
    return JSON.parse(text) as Argument;
  } catch {
    throw new KernelError(
      "INVALID_ARGUMENT",
      `The argument ${text} is neither a tensor, such as float32:1024x1024, nor JSON, such as 0.5, true or '"gelu"'.`,
    );
  }
}

/** Makes the arguments that a command line describes. `name=value` gives one by name. */
export function parseArguments(texts: readonly string[], device: DeviceName): Arguments {
  const positional: Argument[] = [];
  const named: [string, Argument][] = [];
  texts.forEach((text, index) => {
    const [, name, value = ""] = /^(?:(\w+)=)?(.*)$/s.exec(text) ?? [];
    const argument = parseValue(value, device, index);
    if (name === undefined) positional.push(argument);
    else named.push([name, argument]);
  });
  return named.length > 0 ? [...positional, Object.fromEntries(named)] : positional;
}

function tensorsIn(value: unknown): Tensor[] {
  if (value instanceof Tensor) return [value];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(tensorsIn) : [];
}

async function timeRounds(calls: number, millisecondsOfRound: () => Promise<number>): Promise<Timing> {
  const times: number[] = [];
  for (let round = 0; round < ROUNDS; round++) times.push(((await millisecondsOfRound()) * 1000) / calls);
  times.sort((a, b) => a - b);
  return { median: times[ROUNDS >> 1]!, min: times[0]!, max: times.at(-1)! };
}

async function timeOnGpu(calls: number, round: () => void, device: DeviceName): Promise<Timing | undefined> {
  try {
    using graph = captureGraph(round, { device });
    using start = new Event({ device });
    using end = new Event({ device });
    return await timeRounds(calls, () => {
      graph.replay(); // Keeps the GPU busy while the timed replay is enqueued.
      start.record();
      graph.replay();
      return start.elapsed(end.record());
    });
  } catch (error) {
    // The same calls succeeded outside a graph, so the kernel does something that graph capture forbids.
    if (error instanceof KernelError && ["CAPTURE_FAILED", "KERNEL_FAILED"].includes(error.code))
      return undefined;
    throw error;
  }
}

export async function measure(
  op: (...values: Arguments) => unknown,
  values: Arguments,
  { device, iterations, warmup }: { device: DeviceName; iterations: number; warmup: number },
): Promise<Measurement> {
  const bytes = scope(() => {
    const tensors = new Set(tensorsIn([values, op(...values)]));
    return [...tensors].reduce((sum, tensor) => sum + tensor.layout.bytes, 0);
  });
  const inputs = new Set(tensorsIn(values));
  const repeat = (count: number) => {
    for (let i = 0; i < count; i++)
      for (const result of tensorsIn(op(...values))) if (!inputs.has(result)) result.dispose();
  };
  const finish = () => (device === "cpu" ? undefined : synchronize(device));

  repeat(warmup);
  await finish();
  const call = await timeRounds(iterations, async () => {
    const started = performance.now();
    repeat(iterations);
    await finish();
    return performance.now() - started;
  });
  const gpu = device === "cpu" ? undefined : await timeOnGpu(iterations, () => repeat(iterations), device);
  return { call, gpu, bytes };
}
