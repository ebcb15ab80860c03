/** The process of each rank but the first, for `serve --gpus`. */
import { messageOf } from "../../base/errors.js";
import { joinGroup } from "../../distributed/index.js";
import { loadModel } from "../../llm/index.js";
import type { Assignment } from "./ranks.js";

const { source, options, address } = JSON.parse(process.argv[2]!) as Assignment;
// A terminal signals every rank. Rank 0 first ends its answers, and then stops the others.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => undefined);
const die = () => process.kill(process.pid, "SIGKILL");
process.on("disconnect", die);
// Rank 0 may have gone while this process was loading its modules.
if (!process.connected) die();

try {
  await using group = await joinGroup({ address });
  using model = await loadModel(source, { ...options, group });
  await model.follow();
} catch (error) {
  console.error(`Rank ${process.env.RANK}: ${messageOf(error)}`);
  process.exit(1);
}
