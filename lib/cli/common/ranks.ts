/** For `serve --gpus`: this process is rank 0 of a group, and starts one more process for each other GPU. */
import { fork } from "node:child_process";
import { once } from "node:events";
import { createServer, type AddressInfo } from "node:net";
import { join } from "node:path";
import { packageRoot } from "../../base/declaration.js";
import { KernelError, messageOf } from "../../base/errors.js";
import { joinGroup, type Group } from "../../distributed/index.js";
import type { LoadOptions } from "../../llm/index.js";
import { devices } from "../../runtime/device/device.js";
import { withTransferProgress } from "./output.js";

/** What `follower.ts` is told. */
export interface Assignment {
  readonly source: string;
  readonly options: LoadOptions;
  readonly address: string;
}

export interface Ranks extends AsyncDisposable {
  readonly group: Group;
  /** Rejects when another rank's process ends. */
  readonly lost: Promise<never>;
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

export async function startRanks(size: number, source: string, options: LoadOptions): Promise<Ranks> {
  const assignment: Assignment = { source, options, address: `127.0.0.1:${await freePort()}` };
  const loss = new AbortController();
  const children = Array.from({ length: size - 1 }, (_, index) => {
    const rank = `${index + 1}`;
    const env = { ...process.env, RANK: rank, LOCAL_RANK: rank, WORLD_SIZE: `${size}` };
    // A rank that has no GPU of its own is left to NCCL, which refuses it.
    if (index + 1 >= devices().length) env.LOCAL_RANK = "0";
    return fork(join(packageRoot, "dist/cli/common/follower.js"), [JSON.stringify(assignment)], { env }).on(
      "exit",
      (code, signal) =>
        loss.abort(
          new KernelError(
            "GROUP_FAILED",
            `The process of rank ${rank} ended with ${signal ?? `code ${code}`}.`,
          ),
        ),
    );
  });
  const stop = () => children.forEach((child) => child.kill("SIGKILL"));
  const { signal } = loss;
  try {
    const group = await withTransferProgress((onProgress) =>
      joinGroup({ rank: 0, size, address: assignment.address, device: "cuda:0", signal, onProgress }),
    );
    const lost = once(signal, "abort").then(() => {
      group.abort(messageOf(signal.reason));
      throw signal.reason;
    });
    lost.catch(() => undefined);
    return { group, lost, [Symbol.asyncDispose]: () => group.close().finally(stop) };
  } catch (error) {
    stop();
    if (size <= devices().length) throw signal.reason ?? error;
    const message = `--gpus is ${size}, but this machine has ${devices().length}.`;
    throw new KernelError("INVALID_ARGUMENT", message, { cause: error });
  }
}
