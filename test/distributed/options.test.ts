import { afterEach, expect, test, vi } from "vitest";
import { membershipOf } from "../../lib/distributed/options.js";

afterEach(() => void vi.unstubAllEnvs());
const launch = (variables: Record<string, string>) =>
  Object.entries(variables).forEach(([name, value]) => vi.stubEnv(name, value));

test("with no address, rank 0 listens on loopback", () => {
  expect(membershipOf({ rank: 0, size: 2 })).toMatchObject({
    host: "127.0.0.1",
    port: 29500,
    hostsStore: true,
  });
});

test("a launcher's variables stand in for options, and options win", () => {
  launch({ RANK: "3", WORLD_SIZE: "4", LOCAL_RANK: "1", MASTER_ADDR: "node0", MASTER_PORT: "1234" });
  expect(membershipOf({})).toMatchObject({ rank: 3, size: 4, localRank: 1, host: "node0", port: 1234 });
  expect(membershipOf({ rank: 0, address: "[::1]:99" })).toMatchObject({ rank: 0, host: "::1", port: 99 });
});

test("under torchrun, the launcher serves the store", () => {
  launch({ RANK: "0", WORLD_SIZE: "2", TORCHELASTIC_USE_AGENT_STORE: "True" });
  expect(membershipOf({}).hostsStore).toBe(false);
});

test.each([
  [{ rank: 0 }, "WORLD_SIZE"],
  [{ size: 2 }, "RANK"],
  [{ rank: 2, size: 2 }, "from 0 to 1"],
  [{ rank: 0, size: 2, address: "tcp://host:1" }, "host:port"],
  [{ rank: 0, size: 2, address: "host:70000" }, "65535"],
  [{ rank: 0, size: 2, timeout: 5 }, "timeout"],
])("refuses %j", (options, named) => {
  expect(() => membershipOf(options)).toThrow(named);
});
