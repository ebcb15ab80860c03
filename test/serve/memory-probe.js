// Loaded into a server's process, to answer each message with the memory in use.
import { memoryStats } from "node-kernels";

process.on("message", () => {
  globalThis.gc();
  const { liveBytes, cachedBytes } = memoryStats();
  process.send({ ...process.memoryUsage(), device: liveBytes + cachedBytes });
});
process.channel.unref();
