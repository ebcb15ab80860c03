import { readdirSync, statSync } from "node:fs";
import { join, resolve } from "node:path";
import { Command } from "commander";
import { parseFlavour, releasedFlavours } from "../../lib/runtime/native/flavours.js";
import { installedFlavours } from "../../lib/runtime/native/prebuilds.js";
import { toolchain } from "../../lib/base/declaration.js";
import { stubDriver } from "../../test/support/process.js";
import { inScratchFolder, main } from "../shell.js";
import { checkUsable, contentFaults, installConsumer, type Consumer } from "./consumer.js";
import { packFaults, platformFaults } from "./inspect.js";
import { tarballPath } from "./tarball.js";

const LARGEST_TARBALL = 60e6;

/** Loads each flavour's device code into a stub driver that plays the oldest GPU and driver that it suits. */
async function checkPacksLoad(consumer: Consumer, root: string): Promise<void> {
  for (const name of installedFlavours(root)) {
    const { capability, cuda, ptx } = parseFlavour(name)!;
    const env = await stubDriver({
      STUB_CUDA_GPUS: capability.join("."),
      STUB_CUDA_VERSION: String(cuda[0] * 1000 + (ptx ? cuda[1] * 10 : 0)),
      NODE_KERNELS_FLAVOUR: name,
    });
    console.log(consumer.run(["load-pack.mjs", name], env));
  }
}

const command = new Command("npm run package:check --")
  .description(
    "Installs the tarball outside the checkout, inspects and loads every prebuild, and runs the main job.",
  )
  .argument("[tarball]", "the package", tarballPath)
  .option("--complete", "require every platform and flavour of a release")
  .option(
    "--node <command>",
    "a program that starts another platform's Node, such as a script that calls qemu",
  )
  .parse();
const tarball = resolve(command.processedArgs[0] as string);
const { complete, node } = command.opts<{ complete?: boolean; node?: string }>();

await main(() =>
  inScratchFolder(async (folder) => {
    const { size } = statSync(tarball);
    console.log(`${tarball}: ${(size / 1e6).toFixed(1)} MB`);
    const consumer = installConsumer(folder, tarball, ["--ignore-scripts"], node && resolve(node));

    const prebuilds = join(consumer.installed, "prebuilds");
    const faults = size > LARGEST_TARBALL ? [`the tarball is over ${LARGEST_TARBALL / 1e6} MB`] : [];
    const packs = join(prebuilds, "device");
    const present = readdirSync(prebuilds).filter((name) => name !== "device");
    for (const platform of complete ? Object.keys(toolchain.platforms) : present) {
      faults.push(...platformFaults(prebuilds, platform));
    }
    faults.push(...contentFaults(consumer));
    faults.push(...packFaults(packs, complete ? releasedFlavours() : []));
    if (faults.length > 0) throw new Error(`The package cannot be released:\n  ${faults.join("\n  ")}`);

    // The stub is compiled for this machine, so another platform's Node cannot load it.
    if (!node) await checkPacksLoad(consumer, packs);
    checkUsable(consumer);
  }),
);
