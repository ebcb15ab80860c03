/** The work behind `Tensor.from`, `Tensor.fromBytes`, `Tensor.empty`, `Tensor.zeros` and `Tensor.randn`. */
import { isAnyArrayBuffer } from "node:util/types";
import { checkOptions, invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { resolveDevice, type DeviceName } from "../device/device.js";
import { native } from "../native/binding.js";
import * as frame from "../native/frame.js";
import { dtypeInfo, dtypeOfArray, type DType, type TypedArray } from "./dtype.js";
import { beginFrame, build, view } from "./internals.js";
import { assertShape, checkLength, formatShape, Layout, type Shape } from "./layout.js";
import { flatten } from "./nested.js";
import type { Tensor } from "./tensor.js";
import { copyFromArray } from "./transfer.js";

export interface TensorOptions<D extends DType = DType> {
  dtype?: D;
  /** By default `"cuda:0"`, or `"cpu"` on a machine with no NVIDIA driver or GPU. */
  device?: DeviceName;
}

export const TENSOR_OPTIONS = ["dtype", "device"];
const FROM_OPTIONS = [...TENSOR_OPTIONS, "shape"];

export function newLayout(shape: Shape, { dtype = "float32", device }: TensorOptions): Layout {
  assertShape(shape);
  return Layout.of(resolveDevice(device), dtypeInfo(dtype), shape);
}

export function fromData(data: unknown, options: TensorOptions & { shape?: Shape }): Tensor {
  checkOptions("Tensor.from", options, FROM_OPTIONS);
  const wanted = options.dtype === undefined ? undefined : dtypeInfo(options.dtype);
  const own = dtypeOfArray(data);
  const array = data as TypedArray;
  const source = own ? { array, shape: [array.length], dtype: wanted ?? own } : flatten(data, wanted);
  const { shape = source.shape } = options;
  assertShape(shape);
  checkLength(shape, source.array);
  const layout = Layout.of(resolveDevice(options.device), source.dtype, shape);
  return build(layout, (tensor) => copyFromArray(tensor, source.array));
}

export function fromBytes(
  source: ArrayBufferLike | ArrayBufferView,
  options: TensorOptions & { shape?: Shape },
): Tensor {
  checkOptions("Tensor.fromBytes", options, FROM_OPTIONS);
  if (!isAnyArrayBuffer(source) && !ArrayBuffer.isView(source))
    throw invalidArgument("bytes", "an ArrayBuffer, a Buffer, a typed array or a DataView", source);
  const dtype = dtypeInfo(options.dtype);
  const { shape = [Math.ceil(source.byteLength / dtype.bytes)] } = options;
  const layout = newLayout(shape, options);
  if (layout.bytes !== source.byteLength) {
    throw new KernelError(
      "SHAPE_MISMATCH",
      `${dtype.name} ${formatShape(shape)} takes ${layout.bytes} bytes, but got ${source.byteLength}.`,
    );
  }
  return build(layout, (tensor) => {
    if (layout.bytes === 0) return;
    const bytes = ArrayBuffer.isView(source)
      ? new Uint8Array(source.buffer, source.byteOffset, source.byteLength)
      : new Uint8Array(source);
    // Kernels count on a bool being 0 or 1, so those bytes are converted.
    if (dtype.name === "bool") return copyFromArray(tensor, bytes);
    using raw = view(tensor, Layout.of(layout.device, dtypeInfo("uint8"), [layout.bytes]));
    copyFromArray(raw, bytes);
  });
}

export function randomNormal(shape: Shape, options: TensorOptions & { seed?: number }): Tensor {
  checkOptions("Tensor.randn", options, [...TENSOR_OPTIONS, "seed"]);
  const { seed = Math.floor(Math.random() * 2 ** 52) } = options;
  if (!Number.isSafeInteger(seed)) throw invalidArgument("seed", "an integer", seed);
  if (options.seed === undefined && native().isCapturing()) {
    throw new KernelError(
      "CAPTURE_FAILED",
      "Tensor.randn with no seed cannot be captured in a graph, because every replay would give the same " +
        "values. Copy new values into a tensor before each replay, or pass a seed if they should repeat.",
    );
  }
  const layout = newLayout(shape, options);
  if (!layout.dtype.isFloat) {
    throw new KernelError("DTYPE_MISMATCH", `Tensor.randn needs a float dtype, not ${layout.dtype.name}.`);
  }
  return build(layout, (tensor) => {
    if (layout.numel === 0) return;
    beginFrame(tensor, true, 2);
    frame.putInt(seed);
    native().randn();
  });
}
