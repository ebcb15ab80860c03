#!/usr/bin/env node
import { runCli } from "./run.js";

// A command's file is loaded only when that command runs, or when the help lists every command.
await runCli({
  doctor: () => import("./commands/doctor.js"),
  init: () => import("./commands/init.js"),
  "list-variants": () => import("./commands/list-variants.js"),
  build: () => import("./commands/build.js"),
  export: () => import("./commands/export.js"),
  "check-abi": () => import("./commands/check-abi.js"),
  benchmark: () => import("./commands/benchmark.js"),
  upload: () => import("./commands/upload.js"),
  delete: () => import("./commands/delete.js"),
  lock: () => import("./commands/lock.js"),
  download: () => import("./commands/download.js"),
  install: () => import("./commands/install.js"),
  versions: () => import("./commands/versions.js"),
  info: () => import("./commands/info.js"),
  verify: () => import("./commands/verify.js"),
  types: () => import("./commands/types.js"),
  generate: () => import("./commands/generate.js"),
  chat: () => import("./commands/chat.js"),
  serve: () => import("./commands/serve.js"),
});
