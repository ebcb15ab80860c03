import { createHash } from "node:crypto";
import { checkOptions, invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { compareVersions, type Version } from "../../base/version.js";
import { type DeviceName, driverVersion, resolveGpu } from "../../runtime/device/device.js";
import { moduleBinding, type NativeModule } from "./module-binding.js";
import { ModuleFunction } from "./module-function.js";
import { checkImage } from "./module-image.js";
import { splitParameters, splitPrototype, withoutName } from "./module-parameters.js";

/** What the compiler knew about an image. */
export interface CompilerFacts {
  readonly log: string;
  /** The symbol of each name expression. */
  readonly names: readonly (readonly [name: string, symbol: string])[];
  /** The parameter list of each `extern "C"` kernel, whose symbol does not spell it out. */
  readonly parameters: readonly (readonly [symbol: string, list: string])[];
}

interface Entry {
  readonly symbol: string;
  readonly name: string;
  readonly parameters?: string;
}

/** The first to tell a function's parameter sizes, without which no launch could be checked. */
const OLDEST_DRIVER: Version = [12, 4];

const withoutSpaces = (name: string) => name.replace(/\s/g, "");

/** Compiled GPU code. Once loaded, it stays so until the process ends. */
export class Module {
  /** The cubin, fatbin or PTX, to save and to give to `loadModule` later. */
  readonly image: Uint8Array;
  /** The compiler's warnings. */
  readonly log: string;
  readonly #facts: CompilerFacts | undefined;
  readonly #device: DeviceName | undefined;
  readonly #opened = new Map<string, ModuleFunction>();
  #loaded: { device: number; native: NativeModule; entries: Entry[] } | undefined;

  /** @internal */
  constructor(image: Uint8Array, device: DeviceName | undefined, facts?: CompilerFacts) {
    this.image = image;
    this.log = facts?.log ?? "";
    this.#facts = facts;
    this.#device = device;
  }

  /** The names of its kernels. */
  get functions(): string[] {
    return this.load()
      .entries.map(({ name }) => name)
      .sort();
  }

  /**
   * A kernel by its C++ name or its symbol. `parameters`, such as `"float*, const float*, int"`, gives the
   * types of an `extern "C"` kernel that was compiled elsewhere.
   */
  getFunction(name: string, parameters?: string): ModuleFunction {
    if (typeof name !== "string") throw invalidArgument("The name of a function", "a string", name);
    if (parameters !== undefined && typeof parameters !== "string") {
      throw invalidArgument("parameters", 'a list of C++ types, such as "float*, int"', parameters);
    }
    const key = JSON.stringify([name, parameters]);
    let opened = this.#opened.get(key);
    if (!opened) this.#opened.set(key, (opened = this.#open(this.#find(name), parameters)));
    return opened;
  }

  /** @internal Not done by `compile`, which then works on a machine with no GPU. */
  load(): { device: number; native: NativeModule; entries: Entry[] } {
    if (this.#loaded) return this.#loaded;
    const device = resolveGpu(this.#device, "A CUDA module");
    const driver = driverVersion()!;
    if (compareVersions(driver, OLDEST_DRIVER) < 0) {
      throw new KernelError(
        "DRIVER_ERROR",
        `Modules need a driver for CUDA ${OLDEST_DRIVER.join(".")} (release 550), and this one is for ${driver.join(".")}. Upgrade it.`,
      );
    }
    const binding = moduleBinding();
    const native = binding.loadModule(
      device,
      createHash("sha256").update(this.image).digest("hex"),
      this.image,
    );
    const known = new Map(this.#facts?.parameters);
    const entries = native.symbols.map((symbol) => ({
      symbol,
      parameters: known.get(symbol),
      ...splitPrototype(binding.demangle(symbol)),
    }));
    return (this.#loaded = { device, native, entries });
  }

  #find(name: string): Entry {
    const { entries } = this.load();
    const symbol = new Map(this.#facts?.names).get(name) ?? name;
    const exact = entries.find((entry) => entry.symbol === symbol);
    const named = exact
      ? [exact]
      : entries.filter((entry) => withoutSpaces(entry.name) === withoutSpaces(name));
    if (named.length === 1) return named[0]!;
    const overloads = named.map((entry) => `${entry.symbol} takes (${entry.parameters})`);
    throw new KernelError(
      "INVALID_ARGUMENT",
      named.length > 1
        ? `${name} is overloaded. Ask for one by its symbol: ${overloads.join("; ")}.`
        : `The module has no kernel "${name}". It has: ${this.functions.join(", ") || "none"}. ` +
            "A template is compiled only for the `names` that compile is given.",
    );
  }

  #open(entry: Entry, declared: string | undefined): ModuleFunction {
    const { device, native } = this.load();
    const opened = native.open(entry.symbol);
    const count = opened.parameterSizes.length;
    const known = entry.parameters === undefined ? undefined : splitParameters(entry.parameters);
    const types = declared === undefined ? known : splitParameters(declared).map(withoutName);
    if (declared !== undefined && types?.length !== count) {
      throw invalidArgument(`The parameters of ${entry.name}`, `a list of ${count} types`, declared);
    }
    // A demangled type that holds an expression can defeat the splitting, and then only sizes are checked.
    return new ModuleFunction(entry.name, opened, types?.length === count ? types : undefined, device);
  }
}

/** Loads a cubin, a fatbin or PTX onto a GPU. PTX is compiled by the driver, which blocks the first time. */
export function loadModule(
  image: string | ArrayBufferView | ArrayBuffer,
  options: { device?: DeviceName } = {},
): Module {
  checkOptions("loadModule", options, ["device"]);
  const module = new Module(checkImage(image), options.device);
  module.load();
  return module;
}
