import { checkOptions, invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import * as frame from "../../runtime/native/frame.js";
import { LAUNCH_FRAME } from "../../runtime/native/shared-constants.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { deviceProperties } from "../../runtime/device/device.js";
import type { NativeFunction } from "./module-binding.js";
import { type ArgumentWriter, argumentWriter } from "./module-parameters.js";

/** x, or up to x, y and z. */
export type Dimensions = number | readonly number[];

export interface LaunchOptions {
  /** In blocks. An empty grid launches nothing. */
  readonly grid: Dimensions;
  /** In threads. */
  readonly block: Dimensions;
  /** In blocks, which must divide the grid. Needs compute capability 9.0. */
  readonly cluster?: Dimensions;
  /** Bytes of `extern __shared__` memory for each block. */
  readonly sharedMemory?: number;
  /** Lets the whole grid synchronise. It may then have at most `maxResidentBlocks` blocks. */
  readonly cooperative?: boolean;
  /** Accepts tensors that are not contiguous. The kernel still gets only their addresses. */
  readonly strided?: boolean;
}

/** A typed array or `DataView` gives the bytes of a parameter that is passed by value, such as a struct. */
export type LaunchArgument = Tensor | null | number | bigint | boolean | ArrayBufferView;

const OPTIONS = ["grid", "block", "cluster", "sharedMemory", "cooperative", "strided"];
const MIN_CLUSTER_MAJOR = 9;

type Extents = readonly [x: number, y: number, z: number];
const MAX_GRID: Extents = [2 ** 31 - 1, 65535, 65535];
const MAX_BLOCK: Extents = [1024, 1024, 64];
const MAX_CLUSTER: Extents = [16, 16, 16];
const NO_CLUSTER: Extents = [0, 0, 0];

const isWithin = (value: unknown, least: number, most: number) =>
  Number.isInteger(value) && (value as number) >= least && (value as number) <= most;
const volume = (extents: Extents) => extents[0] * extents[1] * extents[2];

function extentsOf(name: string, value: unknown, least: number, limits: Extents): Extents {
  if (isWithin(value, least, limits[0])) return [value as number, 1, 1];
  if (Array.isArray(value) && isWithin(value.length, 1, 3)) {
    const sizes = value as number[];
    const extents = [sizes[0]!, sizes.length > 1 ? sizes[1]! : 1, sizes.length > 2 ? sizes[2]! : 1] as const;
    if (extents.every((size, axis) => isWithin(size, least, limits[axis]!))) return extents;
  }
  throw invalidArgument(name, `one to three integers, from ${least} up to [${limits.join(", ")}]`, value);
}

function putExtents(extents: Extents): void {
  frame.putInt(extents[0]);
  frame.putInt(extents[1]);
  frame.putInt(extents[2]);
}

function flagOf(name: string, value: unknown = false): boolean {
  if (typeof value !== "boolean") throw invalidArgument(name, "true or false", value);
  return value;
}

/** A `__global__` function of a module. */
export class ModuleFunction {
  /** The C++ type of each parameter, where they are known. */
  readonly parameters: readonly string[] | undefined;
  readonly registers: number;
  readonly maxThreads: number;
  /** The most that `sharedMemory` may be. */
  readonly maxSharedMemory: number;
  readonly #native: NativeFunction;
  readonly #device: number;
  readonly #writers: ArgumentWriter[];

  /** @internal */
  constructor(
    readonly name: string,
    native: NativeFunction,
    parameters: readonly string[] | undefined,
    device: number,
  ) {
    this.parameters = parameters;
    this.registers = native.registers;
    this.maxThreads = native.maxThreads;
    this.maxSharedMemory = native.maxSharedMemory;
    this.#native = native;
    this.#device = device;
    this.#writers = native.parameterSizes.map((size, index) => {
      const type = parameters?.[index];
      return argumentWriter(
        type,
        size,
        `Argument ${index + 1} of ${name}${type ? ` (${type})` : ""}`,
        device,
      );
    });
  }

  /** Enqueues the function on the current stream. */
  launch(options: LaunchOptions, ...values: LaunchArgument[]): void {
    checkOptions("launch", options, OPTIONS);
    const writers = this.#writers;
    if (values.length !== writers.length) throw this.#wrongCount(values.length);
    const grid = extentsOf("grid", options.grid, 0, MAX_GRID);
    const block = this.#block(options.block);
    const cluster = options.cluster === undefined ? NO_CLUSTER : this.#cluster(options.cluster, grid);
    const sharedMemory = this.#sharedMemory(options.sharedMemory);
    const cooperative = flagOf("cooperative", options.cooperative);
    const strided = flagOf("strided", options.strided);

    frame.begin(this.#device, LAUNCH_FRAME.arguments + values.length);
    putExtents(grid);
    putExtents(block);
    putExtents(cluster);
    frame.putInt(sharedMemory);
    frame.putBool(cooperative);
    for (let i = 0; i < writers.length; i++) writers[i]!(values[i], strided);
    if (volume(grid) === 0) return;
    try {
      this.#native.launch();
    } catch (error) {
      // The driver has refused; working out why is too slow to do before every launch.
      if (cooperative && (error as KernelError).code === "DRIVER_ERROR")
        this.#checkResident(options, volume(grid));
      throw error;
    }
  }

  /** How many such blocks the GPU can hold at once. */
  maxResidentBlocks(options: Pick<LaunchOptions, "block" | "sharedMemory">): number {
    checkOptions("maxResidentBlocks", options, OPTIONS);
    const threads = volume(this.#block(options.block));
    const each = this.#native.blocksPerMultiprocessor(threads, this.#sharedMemory(options.sharedMemory));
    return each * deviceProperties(this.#device).multiprocessors;
  }

  #block(value: unknown): Extents {
    const block = extentsOf("block", value, 1, MAX_BLOCK);
    if (volume(block) <= this.maxThreads) return block;
    throw invalidArgument("block", `at most ${this.maxThreads} threads for ${this.name}`, value);
  }

  #cluster(value: unknown, grid: Extents): Extents {
    const { name, computeCapability } = deviceProperties(this.#device);
    if (computeCapability[0] < MIN_CLUSTER_MAJOR) {
      throw new KernelError(
        "INVALID_ARGUMENT",
        `Clusters need compute capability ${MIN_CLUSTER_MAJOR}.0, and the ${name} has ${computeCapability.join(".")}.`,
      );
    }
    const cluster = extentsOf("cluster", value, 1, MAX_CLUSTER);
    if (grid.every((size, axis) => size % cluster[axis]! === 0)) return cluster;
    throw invalidArgument("cluster", `a divisor of the grid [${grid.join(", ")}]`, value);
  }

  #sharedMemory(bytes: unknown = 0): number {
    if (isWithin(bytes, 0, this.maxSharedMemory)) return bytes as number;
    throw invalidArgument("sharedMemory", `from 0 to ${this.maxSharedMemory} bytes for ${this.name}`, bytes);
  }

  #checkResident(options: LaunchOptions, blocks: number): void {
    const most = this.maxResidentBlocks(options);
    if (blocks > most) throw invalidArgument("A cooperative grid", `at most ${most} of these blocks`, blocks);
  }

  #wrongCount(count: number): KernelError {
    const wanted = this.parameters ?? this.#native.parameterSizes.map((size) => `${size} bytes`);
    const takes = `${wanted.length} argument${wanted.length === 1 ? "" : "s"} (${wanted.join(", ")})`;
    return new KernelError("INVALID_ARGUMENT", `${this.name} takes ${takes}, but got ${count}.`);
  }
}
