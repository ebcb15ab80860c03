import { ensureProgram } from "../lib/toolchain/tools.js";
import { main, reportFetches, run } from "./shell.js";

await main(async () => void run(await ensureProgram("actionlint", reportFetches), []));
