import { spawnSync } from "node:child_process";
import { bestFlavour, parseFlavour, releasedFlavours } from "../../lib/runtime/native/flavours.js";
import { toolchain } from "../../lib/base/declaration.js";

/** The flavours that this machine's GPUs would load from a release. */
export function localFlavours(): string[] {
  const query = ["--query-gpu=compute_cap,driver_version", "--format=csv,noheader"];
  const report = spawnSync("nvidia-smi", query, { encoding: "utf8" }).stdout ?? "";
  const flavours = [...report.matchAll(/^(\d+)\.(\d+), (\d+)/gm)].flatMap(([, major, minor, branch]) => {
    const driver = toolchain.cuda.find(({ oldestDriver }) => oldestDriver <= Number(branch))?.version;
    const capability = [Number(major), Number(minor)] as const;
    return (driver && bestFlavour(releasedFlavours(), { driver, capability })?.name) ?? [];
  });
  return [...new Set(flavours)];
}

/** The flavours for `--cuda 12 13 --sm 90 ptx`. */
export function flavoursOf(majors: readonly string[], architectures: readonly string[]): string[] {
  return majors.flatMap((major) =>
    architectures.map((sm) => {
      const name = `cuda${major}-${sm.startsWith("ptx") ? sm : `sm${sm}`}`;
      if (parseFlavour(name)) return name;
      throw new Error(`There is no flavour ${name}. A release has: ${releasedFlavours().join(", ")}.`);
    }),
  );
}
