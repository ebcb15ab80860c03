/** Joins a group. Rank 0 makes NCCL's id, and hands it to the others through the store. */
import { lookup } from "node:dns/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { KernelError, messageOf } from "../base/errors.js";
import { devices, resolveGpu } from "../runtime/device/device.js";
import { Group } from "./group.js";
import { type Communicator, findNccl, ncclBinding } from "./nccl.js";
import { isLoopback, type JoinOptions, type Membership, membershipOf } from "./options.js";
import { StoreClient } from "./store-client.js";
import { StoreServer } from "./store-server.js";

/** Where PyTorch's default process group keeps the id of its first communicator. */
const ID_KEY = "default_pg/0//cuda//0";
const RETRY_MS = 50;
const POLL_MS = 5;

/** Rank 0 may start last, or still be closing an earlier group, so any failure is retried until the signal. */
async function meet(membership: Membership, makeId: () => Buffer, signal: AbortSignal) {
  for (;;) {
    let store: StoreClient | undefined;
    try {
      store = await StoreClient.connect(membership, signal);
      if (membership.rank === 0) store.set(ID_KEY, makeId());
      return { store, id: await store.get(ID_KEY, signal) };
    } catch (error) {
      store?.[Symbol.dispose]();
      if (error instanceof KernelError) throw error;
      await sleep(RETRY_MS, undefined, { signal }).catch(() => {
        throw new Error(`Rank 0 was not reached: ${messageOf(error)}.`);
      });
    }
  }
}

/** Left to itself, NCCL listens on the machine's first network interface. */
async function keepNcclOnLoopback({ host }: Membership): Promise<void> {
  const address = await lookup(host).catch(() => undefined);
  if (address && isLoopback(address.address))
    ncclBinding().defaultNcclInterface(process.env.NCCL_SOCKET_IFNAME || "lo");
}

async function until(isDone: () => boolean | Promise<boolean>, signal: AbortSignal): Promise<void> {
  while (!(await isDone())) {
    if (signal.aborted) throw new Error("Another rank has not started, or has stopped.");
    await sleep(POLL_MS);
  }
}

/** Resolves once every rank has called it. */
export async function joinGroup(options: JoinOptions = {}): Promise<Group> {
  const membership = membershipOf(options);
  const { rank, size, localRank, host, port, timeoutMs } = membership;
  const ordinal = localRank ?? rank % Math.max(1, devices().length);
  const device = resolveGpu(options.device ?? `cuda:${ordinal}`, "joinGroup");
  const library = await findNccl(options);
  await keepNcclOnLoopback(membership);

  const timeout = AbortSignal.timeout(timeoutMs);
  const signal = options.signal ? AbortSignal.any([options.signal, timeout]) : timeout;
  const server = membership.hostsStore ? await StoreServer.listen(membership) : undefined;
  let store: StoreClient | undefined;
  let communicator: Communicator | undefined;
  try {
    const met = await meet(membership, () => ncclBinding().ncclUniqueId(library), signal);
    store = met.store;
    // NCCL's own join cannot be given up, and may crash a process that exits under it. So it starts once all ranks are here.
    await until(async () => (signal.aborted ? 0 : await met.store.arrivals(signal)) >= size, signal);
    communicator = ncclBinding().joinNccl(library, device, met.id, rank, size, timeoutMs);
    await until(() => communicator!.hasJoined(), signal);
    // A later group at this address must not find the id of this one.
    if (rank === 0) await store.delete(ID_KEY, signal);
    return new Group({ rank, size, device, timeoutMs, communicator, store, server });
  } catch (cause) {
    communicator?.abort("The join was given up.");
    communicator?.close();
    for (const each of [store, server]) each?.[Symbol.dispose]();
    if (options.signal?.aborted) throw new KernelError("ABORTED", "joinGroup was aborted.", { cause });
    if (cause instanceof KernelError) throw cause;
    const message = `Rank ${rank} of ${size} did not join the group at ${host}:${port} within ${timeoutMs} ms.`;
    throw new KernelError("GROUP_FAILED", `${message} ${messageOf(cause)}`, { cause });
  }
}
