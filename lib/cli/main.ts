#!/usr/bin/env node
import { runCli } from "./run.js";

// One line a command. Its file is loaded only when it runs, or when the help lists it.
await runCli({});
