import { mkdirSync, readdirSync, statSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { Command } from "commander";
import { releasedFlavours } from "../../lib/native/flavours.js";
import { hostPlatform, toolchain } from "../../lib/toolchain/declaration.js";
import { ensurePackages } from "../../lib/toolchain/packages.js";
import { inScratchFolder, main, reportFetches } from "../shell.js";
import { checkUsable, contentFaults, installConsumer, type Consumer } from "./consumer.js";
import { opsByFlavour, prebuildFaults } from "./inspect.js";
import { tarballPath } from "./tarball.js";

const LARGEST_TARBALL = 60e6;

/** Opens every binary of the platform, with the toolkit's stub in the driver's place where there is one. */
async function checkLoads(consumer: Consumer, platform: string): Promise<void> {
  const env: NodeJS.ProcessEnv = {};
  if (platform === "linux-x64") {
    const stub = join(
      await ensurePackages("driver-stub", reportFetches),
      "targets/x86_64-linux/lib/stubs/libcuda.so",
    );
    env.EXPECT_STUB_DRIVER = "1";
    env.LD_LIBRARY_PATH = join(consumer.folder, "driver");
    mkdirSync(env.LD_LIBRARY_PATH);
    symlinkSync(stub, join(env.LD_LIBRARY_PATH, "libcuda.so.1"));
  }
  const ops = opsByFlavour(join(consumer.installed, "prebuilds", platform));
  console.log(consumer.run(["load-prebuilds.mjs", JSON.stringify(ops)], env));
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
    for (const platform of complete ? Object.keys(toolchain.platforms) : readdirSync(prebuilds)) {
      const required = ["cpu", ...(complete ? releasedFlavours() : [])];
      faults.push(...(await prebuildFaults(join(prebuilds, platform), platform, required)));
    }
    faults.push(...contentFaults(consumer));
    if (faults.length > 0) throw new Error(`The package cannot be released:\n  ${faults.join("\n  ")}`);

    await checkLoads(
      consumer,
      node ? consumer.run(["-p", "`${process.platform}-${process.arch}`"]) : hostPlatform,
    );
    checkUsable(consumer);
  }),
);
