// torch aborts when two libraries register ops in one namespace, so every build needs a namespace of its own: the
// variant's id. The compiler needs it, so it is a hash of the sources instead of the library. It changes with every
// edit, and to keep rebuilds short only the files that use it are compiled with it.
import { readFile } from "node:fs/promises";
import { resolve } from "node:path";
import pMap from "p-map";
import { readPackageManifest } from "../base/declaration.js";
import { idOf } from "./assemble.js";
import type { BuildPlan, CompileStep, Tools } from "./build-plan.js";
import { runStep } from "./build-step.js";
import type { Project } from "./project.js";
import { addSources, formatSourceRecord, type SourceHashes } from "./source-record.js";
import type { Target } from "./targets.js";

/** Asks the preprocessor which of the project's files a step will read. */
async function sourcesOf(step: CompileStep): Promise<SourceHashes> {
  const args = step.args.filter((argument) => argument !== "-c");
  return (await runStep({ ...step, args, tuning: [], listOnly: true, output: `${step.output}.d` })).sources;
}

/** The variant's id, and the plan's compile steps with that id. Adds the files that they read to `sources`. */
export async function nameTorchOps(
  project: Project,
  target: Target,
  plan: BuildPlan,
  { framework: { nameMacro }, jobs }: Tools,
  sources: SourceHashes,
): Promise<{ id: string; compile: CompileStep[] }> {
  const scans = await pMap(plan.compile, async (step) => ({ step, read: await sourcesOf(step) }), {
    concurrency: jobs,
  });
  for (const { read } of scans) addSources(sources, read);
  const description = [readPackageManifest().version, target, plan.archs, formatSourceRecord(sources)];
  const id = idOf(project, target, description, []);

  const usingName = new Set<string>();
  for (const path of Object.keys(sources)) {
    if ((await readFile(resolve(project.directory, path))).includes(nameMacro)) usingName.add(path);
  }
  // A flag in build.toml can hand the name to any file, under another macro.
  const usesName = (read: SourceHashes) =>
    ["build.toml", ...Object.keys(read)].some((path) => usingName.has(path));
  const define = `-D${nameMacro}=`;
  const withId = (argument: string) => (argument.startsWith(define) ? define + id : argument);
  const compile = scans.map(({ step, read }) =>
    usesName(read) ? { ...step, args: step.args.map(withId) } : step,
  );
  return { id, compile };
}
