/** Chooses each GPU's pack of built-in device code, and loads its modules when the addon first needs them. */
import { join } from "node:path";
import { hooks, native, type Handle } from "../native/binding.js";
import type { CudaFlavour } from "../native/flavours.js";
import { blamingFile, Pack, type PackModule } from "../native/pack.js";
import { chooseFlavour, packRoot } from "../native/prebuilds.js";
import { describeGpu, deviceProperties } from "./device.js";

interface BuiltinCode {
  readonly flavour: CudaFlavour;
  readonly pack: Pack;
  readonly loaded: Map<PackModule, Handle<"module">>;
}

const codeByGpu: BuiltinCode[] = [];

function openCode(ordinal: number): BuiltinCode {
  const flavour = chooseFlavour(describeGpu(ordinal));
  const pack = new Pack(join(packRoot(), flavour.pack), {
    name: flavour.pack,
    sources: native().kernelSources,
  });
  return { flavour, pack, loaded: new Map() };
}

const codeOf = (ordinal: number) => (codeByGpu[ordinal] ??= openCode(ordinal));

/** The flavour of the built-in kernels that a GPU runs. Throws if none fits. */
export const flavourOf = (ordinal: number): CudaFlavour => codeOf(ordinal).flavour;

export const packOf = (ordinal: number): Pack => codeOf(ordinal).pack;

hooks.packTraits = (ordinal) => ({ ...deviceProperties(ordinal), sm: flavourOf(ordinal).sm });

/** The PTX of the kernels that are written at run time, by symbol. */
const generated = new Map<string, string>();

/** Lets host code launch a kernel that is in no pack. A symbol stands for the same code in every thread. */
export const addGeneratedKernel = (symbol: string, ptx: string): void => void generated.set(symbol, ptx);

hooks.packModule = (ordinal, symbol) => {
  const ptx = generated.get(symbol);
  if (ptx) return native().loadPackModule(ordinal, symbol, Buffer.from(`${ptx}\0`));
  const { pack, loaded } = codeOf(ordinal);
  const module = pack.moduleOf(symbol);
  if (!loaded.has(module)) {
    const path = join(pack.folder, module.file);
    const image = pack.read(module);
    loaded.set(
      module,
      blamingFile(path, () => native().loadPackModule(ordinal, path, image)),
    );
  }
  return loaded.get(module)!;
};
