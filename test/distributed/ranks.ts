/** Starts the ranks of a group as processes. They may share one GPU. */
import { execFileSync } from "node:child_process";
import { freePort } from "../../lib/cli/common/ranks.js";
import { evaluate } from "../support/process.js";

let ncclFolder: string | undefined;

/** Where PyTorch's NCCL is. Ranks of one group must have the same version of it. */
export function pytorchNccl() {
  const find = "import nvidia.nccl as n; print(n.__path__[0] + '/lib', end='')";
  ncclFolder ??= execFileSync(process.env.PYTHON ?? "python3", ["-c", find], { encoding: "utf8" });
  return { LD_LIBRARY_PATH: `${ncclFolder}:${process.env.LD_LIBRARY_PATH ?? ""}` };
}

/** What a launcher sets. NCCL lets two ranks share a GPU only if they seem to be on different machines. */
export const rankEnvironment = (rank: number, size: number, port: number) => ({
  RANK: `${rank}`,
  WORLD_SIZE: `${size}`,
  MASTER_ADDR: "127.0.0.1",
  MASTER_PORT: `${port}`,
  NCCL_HOSTID: `host-${rank}`,
  ...pytorchNccl(),
});

/** Runs a script as `evaluate` does, with `joinGroup` and `rank` defined. */
export const asRank = (body: string, rank: number, size: number, port: number) =>
  evaluate(
    `const { joinGroup } = await import("node-kernels/distributed"); const rank = ${rank}; ${body}`,
    rankEnvironment(rank, size, port),
  );

/** Gives each rank's result. */
export async function onEachRank(size: number, body: string) {
  const port = await freePort();
  return Promise.all(Array.from({ length: size }, (_, rank) => asRank(body, rank, size, port)));
}
