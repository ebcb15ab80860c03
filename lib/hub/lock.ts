// Writes `kernels.lock` from the dependencies that a project declares.
import { existsSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import pMap from "p-map";
import { parse as parseToml } from "smol-toml";
import * as v from "valibot";
import { parseDocument } from "../base/document.js";
import { KernelError } from "../base/errors.js";
import { replaceFile } from "../base/files.js";
import { METADATA_FILE, parseMetadata, versionNumber } from "./variants/metadata.js";
import { hubOpener } from "./access.js";
import { checkRequest } from "./cache-layout.js";
import { type Checkout, checkOut } from "./checkout.js";
import { projectTrust } from "./declared-trust.js";
import { ignoring, reportingErrors } from "./failures.js";
import { formatLockfile, LOCKFILE, type Pin } from "./lockfile.js";
import type { ResolveOptions, Selector } from "./types.js";

type Dependency = Selector & { repo: string };

const table = v.optional(v.object({ dependencies: v.optional(v.record(v.string(), versionNumber)) }));
const packageJson = v.object({ kernels: table });
const pyproject = v.object({ tool: v.optional(v.object({ kernels: table })) });

/** From `kernels.dependencies` in package.json and, as Python reads it, `[tool.kernels.dependencies]`. */
export async function declaredDependencies(project: string): Promise<Dependency[]> {
  async function read<Schema extends v.GenericSchema>(
    name: string,
    parse: (text: string) => unknown,
    schema: Schema,
  ) {
    const path = join(project, name);
    return existsSync(path) ? parseDocument(await readFile(path), parse, schema, path) : undefined;
  }
  const tables = [
    (await read("package.json", JSON.parse, packageJson))?.kernels,
    (await read("pyproject.toml", parseToml, pyproject))?.tool?.kernels,
  ];
  return tables
    .flatMap((each) => Object.entries(each?.dependencies ?? {}))
    .map(([repo, version]) => ({ repo, version }));
}

/** The kernels that any variant's Python code imports. Python's loader wants them in the lockfile too. */
async function dependenciesOf({ repo, commit }: Checkout): Promise<Dependency[]> {
  const { files } = await repo.list(commit, "build", true);
  const documents = files.filter(({ path }) => path.split("/").slice(2).join("/") === METADATA_FILE);
  const read = async (file: (typeof files)[number]) =>
    parseMetadata(await repo.read(commit, file), file.path);
  const all = await pMap(documents, (file) => read(file).catch(ignoring("INVALID_FILE")), { concurrency: 8 });
  return all
    .flatMap((metadata) => metadata?.["kernel-depends"] ?? [])
    .map(({ "repo-id": repo, version, revision }) => ({ repo, version, revision }));
}

/** Pins each dependency to the head of its branch. The old lockfile stays if any of them fails. */
export function lockProject(
  project: string,
  options: Omit<ResolveOptions, keyof Selector> = {},
): Promise<Pin[]> {
  return reportingErrors(async () => {
    const queue = await declaredDependencies(project);
    if (queue.length === 0) {
      const example = '"kernels": { "dependencies": { "kernels-community/activation": 1 } }';
      throw new KernelError(
        "INVALID_FILE",
        `${join(project, "package.json")} declares no kernels. Add ${example}.`,
      );
    }
    const checkoutOptions = {
      open: await hubOpener(options),
      pins: [],
      trustRemoteCode: options.trustRemoteCode,
      trusted: projectTrust(project),
    };
    const pins = new Map<string, Pin>();
    const keyOf = ({ repo, version, revision }: Dependency) => JSON.stringify([repo, version, revision]);
    for (const dependency of queue) {
      checkRequest(dependency.repo, dependency);
      if (pins.has(keyOf(dependency))) continue;
      const checkout = await checkOut(dependency.repo, dependency, checkoutOptions);
      // Pin both the redirecting repo and its destination, which could otherwise change under the lockfile.
      for (const { repo, selector, commit } of [checkout.redirectedFrom ?? checkout, checkout]) {
        const pin = { repo: repo.name, ...selector, commit };
        pins.set(keyOf(pin), pin);
      }
      queue.push(...(await dependenciesOf(checkout)));
    }
    const list = [...pins.values()];
    await replaceFile(join(project, LOCKFILE), (temporary) => writeFile(temporary, formatLockfile(list)));
    return list;
  }, options.signal);
}
