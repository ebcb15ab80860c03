import { once } from "node:events";
import { KernelError } from "../../dist/base/errors.js";
import { serveJobs } from "../../dist/base/thread.js";

serveJobs({
  relay: ({ ask }, value) => ask("map", value),
  refuse: () => Promise.reject(new KernelError("NOT_FOUND", "There is none.")),
  async waitForAbort({ signal, notify }) {
    notify("started");
    await once(signal, "abort");
    return "aborted";
  },
  exit: () => process.exit(3),
});
