/** Who a process is in its group: from its options, or else from the variables that launchers such as torchrun set. */
import { BlockList, isIPv6 } from "node:net";
import { checkRules, invalidArgument, SIGNAL, wholeFrom, type Rule } from "../base/arguments.js";
import type { TransferOptions } from "../hub/types.js";
import type { DeviceName } from "../runtime/device/device.js";

export interface JoinOptions extends TransferOptions {
  /** From 0. By default `RANK`. */
  rank?: number;
  /** The number of ranks. By default `WORLD_SIZE`. */
  size?: number;
  /** `host:port`, where rank 0 listens. By default `MASTER_ADDR` and `MASTER_PORT`, or `127.0.0.1:29500`. */
  address?: string;
  /** By default the GPU numbered `LOCAL_RANK`, or else `rank` modulo the number of GPUs. */
  device?: DeviceName;
  /** How long the join, and later each collective, may wait for the other ranks. By default five minutes. */
  timeoutMs?: number;
}

export interface Address {
  readonly host: string;
  readonly port: number;
}

export interface Membership extends Address {
  readonly rank: number;
  readonly size: number;
  /** The number of its GPU on its machine, if the launcher gave one. */
  readonly localRank: number | undefined;
  readonly timeoutMs: number;
  /** Whether this process serves the store. Under torchrun, the launcher itself does. */
  readonly hostsStore: boolean;
}

const DEFAULT_PORT = 29500;
const DEFAULT_TIMEOUT_MS = 300_000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const STRING: Rule = ["a string", (value) => typeof value === "string"];
const RULES: Record<keyof JoinOptions, Rule> = {
  rank: wholeFrom(0),
  size: wholeFrom(1),
  address: STRING,
  device: STRING,
  timeoutMs: wholeFrom(1),
  signal: SIGNAL,
  onProgress: ["a function", (value) => typeof value === "function"],
};

function variable(name: string): number | undefined {
  const text = process.env[name];
  if (text && !/^\d{1,9}$/.test(text)) throw invalidArgument(name, "a whole number", text);
  return text ? Number(text) : undefined;
}

function addressOf(address: string | undefined): Address {
  const [, bracketed, plain, digits] = /^(?:\[(.+)\]|([^:\s/]+))(?::(\d+))?$/.exec(address ?? "") ?? [];
  const host = address === undefined ? process.env.MASTER_ADDR || "127.0.0.1" : (bracketed ?? plain);
  if (!host) throw invalidArgument("address", 'of the form "host:port" or "[::1]:port"', address);
  const port = digits ? Number(digits) : (variable("MASTER_PORT") ?? DEFAULT_PORT);
  if (port < 1 || port > 65_535) throw invalidArgument("The port", "from 1 to 65535", port);
  return { host, port };
}

export function membershipOf(options: JoinOptions): Membership {
  checkRules("joinGroup", options, RULES);
  const { rank = variable("RANK"), size = variable("WORLD_SIZE"), timeoutMs = DEFAULT_TIMEOUT_MS } = options;
  if (!size) throw invalidArgument("size, or WORLD_SIZE,", "the number of ranks", size);
  if (rank === undefined || rank >= size)
    throw invalidArgument("rank, or RANK,", `from 0 to ${size - 1}`, rank);
  const launcherHosts = options.address === undefined && process.env.TORCHELASTIC_USE_AGENT_STORE === "True";
  return {
    ...addressOf(options.address),
    rank,
    size,
    localRank: variable("LOCAL_RANK"),
    timeoutMs: Math.min(timeoutMs, LONGEST_TIMER_MS),
    hostsStore: rank === 0 && !launcherHosts,
  };
}

export function isLoopback(ip: string): boolean {
  const loopback = new BlockList();
  loopback.addSubnet("127.0.0.0", 8);
  loopback.addAddress("::1", "ipv6");
  return loopback.check(ip, isIPv6(ip) ? "ipv6" : "ipv4");
}
