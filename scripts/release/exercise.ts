// Runs the programs of `test/fixtures/consumer` on an installed package.
import { readdirSync, readFileSync } from "node:fs";
import { extname, join } from "node:path";
import { toolchain } from "../../lib/base/declaration.js";
import { downloadModel } from "../../lib/hub/model.js";
import { parseFlavour } from "../../lib/runtime/native/flavours.js";
import { installedFlavours } from "../../lib/runtime/native/prebuilds.js";
import { ensurePackages } from "../../lib/toolchain/packages.js";
import { addOneVariant } from "../../test/support/add-one-variant.js";
import { LoopbackHub } from "../../test/support/hub/server.js";
import { reportFetches } from "../shell.js";
import type { System } from "./systems.js";

const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const KERNEL = "kernels-community/add-one";

const report = ({ platform }: System, lines: string) => console.log(lines.replace(/^/gm, `${platform}: `));

/** Runs the main job from both module systems, and the command. */
export async function checkMainJob(system: System): Promise<void> {
  for (const program of ["add-one.mjs", "add-one.cjs"])
    report(system, `${program}: ${await system.run([program])}`);
  // npm makes a command of this file only for the system that it runs on.
  const command = system.platform.startsWith("linux") ? ".bin/node-kernels" : "node-kernels/dist/cli/main.js";
  report(system, `node-kernels --version: ${await system.run([`node_modules/${command}`, "--version"])}`);
}

/** Loads each flavour's device code into a stub driver that plays the oldest GPU and driver that it suits. */
export async function checkPacksLoad(system: System, packs: string): Promise<void> {
  for (const name of installedFlavours(packs)) {
    const { capability, cuda, ptx } = parseFlavour(name)!;
    const env = {
      STUB_CUDA_GPUS: capability.join("."),
      STUB_CUDA_VERSION: String(cuda[0] * 1000 + (ptx ? cuda[1] * 10 : 0)),
      NODE_KERNELS_FLAVOUR: name,
    };
    report(system, await system.runWithStubDriver(["load-pack.mjs", name], env));
  }
}

async function modelFiles(): Promise<Record<string, Buffer>> {
  const folder = await downloadModel(MODEL, function* ({ paths }) {
    yield paths.filter((path) => /^(model\.safetensors|(\w+_)?config\.json|tokenizer\.json)$/.test(path));
  });
  return Object.fromEntries(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name))]));
}

/** Runs features.mjs with an empty cache, against a Hub on loopback that has a real model and a kernel. */
export async function checkFeatures(system: System): Promise<void> {
  const { platform } = system;
  const library = await system.buildLibrary("test/fixtures/add_one/add_one.c_api.cc");
  const host = { ...toolchain.platforms[platform]!, tvmFfi: toolchain.tvmFfi };
  await ensurePackages(`nvrtc${toolchain.cuda[0].version[0]}`, { ...reportFetches, platform });
  const hub = await LoopbackHub.start();
  try {
    hub.publish(KERNEL, addOneVariant(host, readFileSync(library), { extension: extname(library) }));
    hub.publish(MODEL, await modelFiles(), { branch: "main", type: "model" });
    report(
      system,
      await system.run(["features.mjs", MODEL, KERNEL], { HF_ENDPOINT: hub.url, HF_HUB_OFFLINE: "0" }),
    );
  } finally {
    await hub.close();
  }
}
