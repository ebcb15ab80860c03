// Serves `pacedModel(SEQUENCES, STEP_MS)` for `startServerProcess`, and answers each message with its CPU time.
import { startServer } from "../../../lib/serve/server.js";
import { pacedModel } from "./paced-model.js";

const model = await pacedModel(Number(process.argv[2]), Number(process.argv[3]));
const { url } = await startServer(
  { text: { name: "paced", model } },
  {
    host: "127.0.0.1",
    port: 0,
    apiKey: process.env.NODE_KERNELS_API_KEY,
    maxQueue: 128,
    onError: console.error,
  },
);
process.on("message", () => process.send!(process.cpuUsage()));
console.log(JSON.stringify({ url, model: "paced" }));
