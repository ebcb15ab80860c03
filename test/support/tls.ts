import { connect } from "node:net";
import { pipeline } from "node:stream";
import { createServer as createTlsServer } from "node:tls";
import { generate } from "selfsigned";
import { onTestFinished } from "vitest";
import { listen } from "./hub/http.js";

export const { cert, private: key } = await generate([{ name: "commonName", value: "loopback" }], {
  keyType: "ec",
  algorithm: "sha256",
  extensions: [
    { name: "basicConstraints", cA: true },
    { name: "subjectAltName", altNames: [{ type: 7, ip: "127.0.0.1" }] },
  ],
});

/** Listens on loopback until the test ends, and gives the URL. */
export async function start(server, protocol: string) {
  onTestFinished(() => void server.close());
  return (await listen(server)).replace("http", protocol);
}

export function splice(socket, url: string) {
  const { port, hostname } = new URL(url);
  pipeline(socket, connect(Number(port), hostname), socket, () => undefined);
}

/** Puts a server behind TLS with that certificate, and gives its new URL. */
export const secure = (url: string, options = {}) =>
  start(
    createTlsServer({ cert, key, ...options }, (socket) => splice(socket, url)),
    "https",
  );
