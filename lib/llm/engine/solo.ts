/** Gives a general executor the megakernel, which decodes a lone sequence in place on its memory. */
import { getKernel } from "../../loaders/get-kernel.js";
import type { Megakernel } from "../../ops/megakernel.js";
import { QuantizedMatrix } from "../../ops/quantized/matrix.js";
import { deviceProperties, resolveGpu, type DeviceName } from "../../runtime/device/device.js";
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { withChanges, type Executor, type Solo } from "../executor/executor.js";
import type { GeneralExecutor } from "../executor/general.js";
import { placementFor } from "../spec/placement.js";
import { parametersOf, type ModelSpec } from "../spec/spec.js";
import type { WeightSource } from "../spec/weights.js";
import { Decoder, MAX_RESULTS, type KernelPlan } from "./decoder.js";
import { fitsMegakernel, isPlain, readsWeightsOf } from "./fit.js";
import { kernelShape } from "./shape.js";
import { MegakernelStint } from "./stint.js";

/**
 * The most time that a launch's memory traffic takes at the GPU's nominal bandwidth. The launch then ends within a
 * second, so other work gets its turn, and Windows does not reset the GPU.
 */
const LAUNCH_SECONDS = 0.3;
/** A step that reads less than this adds about a millisecond to the wait for the first token. */
const QUICK_STEP_BYTES = 3e9;

/** Undefined if the kernel cannot decode this model on this device. */
export async function planKernel(
  spec: ModelSpec,
  source: WeightSource,
  device: DeviceName,
): Promise<KernelPlan | undefined> {
  if (device === "cpu" || !fitsMegakernel(spec)) return undefined;
  const { ops }: Megakernel = await getKernel("builtin:megakernel", { backend: device });
  const settings = kernelShape(spec, placementFor(spec, device, source).dtype, !isPlain(spec, source));
  const shape = JSON.stringify(settings);
  using probe = Tensor.empty([1], { device });
  const scratchFor = (tokens: number) => Number(ops.llm_scratch_bytes(probe, shape, tokens));
  const [plain, verifying] = [scratchFor(1), scratchFor(MEGAKERNEL.verifyTokens)];
  if (plain < 0) return undefined;
  return {
    ops,
    shape,
    isQuantized: settings.isQuantized,
    scratchBytes: Math.max(plain, verifying),
    verifies: verifying >= 0,
  };
}

/**
 * Takes over `executor`, which is `general` or wraps it, and gives it back as it is if the megakernel cannot read its
 * weights.
 */
export async function withMegakernel(
  general: GeneralExecutor,
  kernel: KernelPlan,
  executor: Executor = general,
): Promise<Executor> {
  try {
    if (!(await readsWeightsOf(general))) return executor;
    const decoder = new Decoder(kernel, general, executor.drafter);
    const dispose = () => {
      decoder[Symbol.dispose]();
      executor.dispose();
    };
    return withChanges(executor, { solo: soloOf(decoder, kernel.verifies), dispose });
  } catch (error) {
    executor.dispose();
    throw error;
  }
}

function soloOf(decoder: Decoder, verifies: boolean): Solo {
  const { spec, weights, memory, pages, pageSize, device } = decoder.executor;
  const sum = (tensors: Tensor[]) => tensors.reduce((total, { layout }) => total + layout.bytes, 0);
  const bytesOf = (part: object) => {
    const matrices = [...parametersOf(part)]
      .filter(({ role }) => role === "matrix")
      .map((matrix) => weights.matrix(matrix));
    return sum(matrices.map((matrix) => (matrix instanceof QuantizedMatrix ? matrix.bytes : matrix)));
  };
  const stepBytes = { model: bytesOf([spec.layers, spec.head]), predictor: bytesOf(spec.predictor ?? {}) };
  const cacheBytes = (sum(memory.flat()) * spec.context) / (pages * pageSize);
  const { memoryClockKHz, memoryBusBits } = deviceProperties(resolveGpu(device, "A model"));
  const launchBytes = (LAUNCH_SECONDS * 2000 * memoryClockKHz * memoryBusBits) / 8;
  return {
    maxSteps: Math.min(MAX_RESULTS, 1 + Math.floor(launchBytes / (stepBytes.model + cacheBytes))),
    verifies,
    predicts: spec.predictor !== undefined,
    // The MTP head needs the hidden state of the prompt's last token.
    endsPrompts: spec.predictor !== undefined || stepBytes.model < QUICK_STEP_BYTES,
    begin(tokens, slot, sampling) {
      if (sampling.repetitionPenalty !== 1) decoder.markSeen(tokens);
      return new MegakernelStint(decoder, stepBytes, slot, sampling);
    },
    step: (segment) => decoder.step(segment),
  };
}
