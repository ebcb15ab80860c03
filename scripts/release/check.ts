import { readdirSync, statSync } from "node:fs";
import { join, resolve } from "node:path";
import { Command } from "commander";
import { releasedFlavours } from "../../lib/runtime/native/flavours.js";
import { toolchain } from "../../lib/base/declaration.js";
import { inScratchFolder, main } from "../shell.js";
import { checkTypes, contentFaults, installConsumer } from "./consumer.js";
import { checkFeatures, checkMainJob, checkPacksLoad } from "./exercise.js";
import { packFaults, platformFaults } from "./inspect.js";
import { type System, thisSystem, windowsUnderWine } from "./systems.js";
import { tarballPath } from "./tarball.js";

const LARGEST_TARBALL = 60e6;

const command = new Command("npm run package:check --")
  .description(
    "Installs the tarball outside the checkout, inspects and loads every prebuild, and runs the main job.",
  )
  .argument("[tarball]", "the package", tarballPath)
  .option("--complete", "require every platform and flavour of a release")
  .option("--no-wine", "leave out running the Windows binaries")
  .option(
    "--node <command>",
    "a program that starts another platform's Node, such as a script that calls qemu",
  )
  .parse();
const tarball = resolve(command.processedArgs[0] as string);
const { complete, wine, node } = command.opts<{ complete?: boolean; wine: boolean; node?: string }>();

await main(() =>
  inScratchFolder(async (folder) => {
    const { size } = statSync(tarball);
    console.log(`${tarball}: ${(size / 1e6).toFixed(1)} MB`);
    const consumer = installConsumer(folder, tarball, ["--ignore-scripts"]);

    const prebuilds = join(consumer.installed, "prebuilds");
    const faults = size > LARGEST_TARBALL ? [`the tarball is over ${LARGEST_TARBALL / 1e6} MB`] : [];
    const packs = join(prebuilds, "device");
    const present = readdirSync(prebuilds).filter((name) => name !== "device");
    for (const platform of complete ? Object.keys(toolchain.platforms) : present) {
      faults.push(...(await platformFaults(prebuilds, platform)));
    }
    faults.push(...contentFaults(consumer));
    faults.push(...packFaults(packs, complete ? releasedFlavours() : []));
    if (faults.length > 0) throw new Error(`The package cannot be released:\n  ${faults.join("\n  ")}`);

    checkTypes(consumer);
    // The fixtures are compiled for this machine, so another platform's Node cannot load them.
    if (node) return checkMainJob(thisSystem(folder, resolve(node)));
    const exercise = async (system: System) => {
      await checkMainJob(system);
      await checkPacksLoad(system, packs);
      await checkFeatures(system);
    };
    await exercise(thisSystem(folder));
    if (wine && present.includes("win32-x64")) {
      using windows = await windowsUnderWine(folder);
      await exercise(windows);
    }
  }),
);
