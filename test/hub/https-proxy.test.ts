// The command, since a process takes its extra certificates only as it starts.
import { randomBytes } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { createServer as createHttpsServer } from "node:https";
import { join } from "node:path";
import { expect, test } from "vitest";
import { fail, succeed } from "../builder/helpers.js";
import { scratchFolder } from "../support/hub/index.js";
import { cert, key, secure, splice, start } from "../support/tls.js";
import { hubWithKernel, REPO } from "./helpers.js";

const binary = randomBytes(300_000);
const DOWNLOAD = ["download", REPO, "--backend", "cpu"];

/** Puts the Hub and its storage behind TLS, and starts a proxy that tunnels to those two alone. */
async function hubBehindProxy(protocol: "http" | "https") {
  const hub = await hubWithKernel({ binary });
  hub.url = await secure(hub.url);
  hub.storageUrl = await secure(hub.storageUrl);

  const tunnels = [];
  const proxy = protocol === "http" ? createHttpServer() : createHttpsServer({ cert, key });
  proxy.on("connect", ({ url, headers }, socket) => {
    const target = `https://${url}`;
    tunnels.push({ target, headers });
    const isKnown = headers["proxy-authorization"] === `Basic ${btoa("me:p@ss")}`;
    if (!isKnown || ![hub.url, hub.storageUrl].includes(target))
      return socket.end("HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    splice(socket, target);
  });
  const env = {
    HF_ENDPOINT: hub.url,
    HF_TOKEN: hub.token,
    HTTPS_PROXY: (await start(proxy, protocol)).replace("//", "//me:p%40ss@"),
    NODE_EXTRA_CA_CERTS: join(await scratchFolder({ "ca.pem": cert }), "ca.pem"),
  };
  return { hub, tunnels, env };
}

test.each(["http", "https"])(
  "HTTPS is tunnelled through an %s proxy, which never sees the token",
  async (protocol) => {
    const { hub, tunnels, env } = await hubBehindProxy(protocol);
    await succeed(".", DOWNLOAD, env);
    const path = readdirSync(hub.cache, { recursive: true }).find((name) => name.endsWith("_demo.so"));
    expect(readFileSync(join(hub.cache, path)).equals(binary)).toBe(true);
    expect(new Set(tunnels.map(({ target }) => target))).toEqual(new Set([hub.url, hub.storageUrl]));
    expect(JSON.stringify(tunnels)).not.toContain(hub.token);
    expect(hub.requests[0].headers.authorization).toBe(`Bearer ${hub.token}`);
    expect(hub.requests.filter(({ headers }) => headers["proxy-authorization"])).toEqual([]);
  },
);

test("an unknown certificate or a wrong password is named as the fault, and nothing reaches the Hub", async () => {
  const { hub, env } = await hubBehindProxy("http");
  const [certificate, password] = await Promise.all([
    fail(".", DOWNLOAD, { ...env, NODE_EXTRA_CA_CERTS: undefined }),
    fail(".", DOWNLOAD, { ...env, HTTPS_PROXY: env.HTTPS_PROXY.replace("p%40ss", "wr0ng") }),
  ]);
  expect(certificate.message).toMatch(/self.signed certificate/);
  expect(password.message).toMatch(/Proxy.*407/);
  expect(certificate.message + password.message).not.toMatch(/wr0ng|p%40ss|p@ss/);
  expect(hub.requests).toEqual([]);
});
