#!/usr/bin/env node
// prebuildify knows only node-gyp, so it is given this in node-gyp's place. The arguments name a version
// of Node and are dropped: a Node-API addon suits them all.
import { register } from "tsx/esm/api";

register();
const { buildHost } = await import("../build/cmake.js");
const { releaseProfile } = await import("../build/profiles.js");
const { main } = await import("../shell.js");

const { PREBUILD_PLATFORM, PREBUILD_ARCH } = process.env;
await main(() => buildHost(releaseProfile(`${PREBUILD_PLATFORM}-${PREBUILD_ARCH}`)));
