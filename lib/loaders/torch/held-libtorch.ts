// A process can hold only one libtorch, so the first kernel that opens one decides for the later ones.
import { existsSync, readFileSync, realpathSync } from "node:fs";
import { dirname } from "node:path";
import type { Host } from "../../hub/variants/host.js";
import { inspectLibtorch } from "./find-libtorch.js";
import { pinnedFolder } from "./pinned-libtorch.js";

/** The folder of the libtorch that any thread has opened. */
function heldFolder(): string | undefined {
  return /^[^/]*(\/.*)\/libtorch_cpu\.so$/m.exec(readFileSync("/proc/self/maps", "utf8"))?.[1];
}

/** `host` with no libtorch but the one that the process holds. A host that allows only one is left as it is. */
function narrow(host: Host): Host {
  const { pinnedLibtorches = [] } = host;
  const held = pinnedLibtorches.length > 1 && heldFolder();
  if (!held) return host;
  const pinned = pinnedLibtorches.filter((version) => {
    const folder = pinnedFolder(version, "cpu");
    return existsSync(folder) && realpathSync(folder) === held;
  });
  const libtorch = pinned.length > 0 ? undefined : (inspectLibtorch(dirname(held)) ?? host.libtorch);
  return { ...host, libtorch, pinnedLibtorches: pinned };
}

let queue: Promise<unknown> = Promise.resolve();

/** Runs a task that may open a libtorch. Tasks take turns, so that each sees what the earlier ones have opened. */
export function withLibtorchChoice<T>(host: Host, task: (narrowed: Host) => Promise<T>): Promise<T> {
  const result = queue.then(() => task(narrow(host)));
  queue = result.catch(() => undefined);
  return result;
}
