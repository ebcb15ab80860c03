// The reasons for which `upload` refuses a build that is otherwise intact.
import { existsSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { KernelError } from "../base/errors.js";
import { findVariants, type VariantFolder } from "../hub/variants/folder.js";
import { ABI_ADVICE, checkAbi, describeViolation, librariesOf } from "./abi-check.js";
import { isCardStale } from "./card.js";
import { changedSources } from "./source-record.js";

async function refuseStaleBuild(variants: VariantFolder): Promise<void> {
  const { directory, names } = variants;
  const project = dirname(directory);
  if (basename(directory) !== "build" || !existsSync(join(project, "build.toml"))) return;
  const faults: string[] = [];
  for (const name of names) {
    const changed = await changedSources(project, await variants.metadata(name));
    if (changed.length > 0) faults.push(`build/${name} is older than ${changed.join(", ")}`);
  }
  if (await isCardStale(project)) faults.push("build/CARD.md is older than CARD.md");
  if (faults.length === 0) return;
  const lines = ["Nothing was uploaded, because the sources have changed since the build:", ...faults];
  const advice =
    "Run `node-kernels build` or `export` again, or delete the variants that you no longer want.";
  throw new KernelError("INVALID_PROJECT", `${lines.join("\n  ")}\n${advice}`);
}

async function refuseUnportableBuild(variants: VariantFolder): Promise<void> {
  const faults = (await librariesOf(variants)).flatMap((library) =>
    checkAbi(library).map((violation) => `${library} ${describeViolation(violation)}`),
  );
  if (faults.length === 0) return;
  const lines = ["Nothing was uploaded, because the build would not load on older Linux systems:", ...faults];
  const advice = `${ABI_ADVICE} If all of its users have newer systems, pass --skip-abi-check.`;
  throw new KernelError("INVALID_FILE", `${lines.join("\n  ")}\n${advice}`);
}

/** Throws if the variants at `path` are older than their sources, or if `check-abi` would reject them. */
export async function checkBeforeUpload(path: string, options: { skipAbiCheck?: boolean }): Promise<void> {
  const variants = await findVariants(path);
  await refuseStaleBuild(variants);
  if (!options.skipAbiCheck) await refuseUnportableBuild(variants);
}
