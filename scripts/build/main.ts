import { Command, Option } from "commander";
import { packageRoot, toolchain } from "../../lib/base/declaration.js";
import { main } from "../shell.js";
import { buildHost, buildPacks } from "./cmake.js";
import { buildLibrary } from "./library.js";
import { developmentProfile } from "./profiles.js";
import { flavoursOf, localFlavours } from "./targets.js";

const parts = ["core", "gpu", "ts"];
const { only, sm, cuda } = new Command("npm run build --")
  .description("Builds what has changed: the core addon, the device code for this machine's GPUs, and dist/.")
  .addOption(new Option("--only <parts...>", "build just these").choices(parts).default(parts))
  .option("--sm <architectures...>", "GPU kernels for these, such as 90 or ptx, in place of this machine's")
  .option("--cuda <majors...>", "the CUDA versions for --sm", [String(toolchain.cuda[0].version[0])])
  .parse()
  .opts<{ only: string[]; sm?: string[]; cuda: string[] }>();

// Lets ccache share its results between checkouts.
process.env.CCACHE_BASEDIR ??= packageRoot;

await main(async () => {
  if (only.includes("core")) await buildHost(developmentProfile);
  if (only.includes("gpu")) await buildPacks(developmentProfile, sm ? flavoursOf(cuda, sm) : localFlavours());
  if (only.includes("ts")) await buildLibrary();
});
