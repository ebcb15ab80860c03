/** Serves a model over the OpenAI API. */
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo, Socket } from "node:net";
import { KernelError, messageOf } from "../base/errors.js";
import type { Model } from "../llm/index.js";
import { checkAccess } from "./access.js";
import { createApp, type AppOptions } from "./app.js";
import { IntakeQueue } from "./intake-queue.js";

export interface ServeOptions extends AppOptions {
  /** 0 takes a free one. */
  port: number;
}

export interface Server {
  /** The base URL for a client, which ends in `/v1`. */
  readonly url: string;
  /** Drops every connection, which cancels the requests under way. */
  close(): Promise<void>;
}

/** A request holds a place in the queue while its body arrives. */
const UPLOAD_MS = 60_000;
/** Longer than clients and proxies keep an idle connection, so that none sends a request into one that is closing. */
const KEEP_ALIVE_MS = 75_000;

export async function startServer(model: Model, options: ServeOptions): Promise<Server> {
  checkAccess(options);
  const { host, port, name } = options;
  const { tokenizer, maxContext } = model;
  if (!tokenizer) {
    const message = `${name} has no tokenizer.json, which serving text needs. Add the model's own.`;
    throw new KernelError("UNSUPPORTED_MODEL", message);
  }
  const intake = new IntakeQueue({ name, maxContext, tokenizer });
  const timeouts = { requestTimeout: UPLOAD_MS, keepAliveTimeout: KEEP_ALIVE_MS };
  const server = createServer(timeouts, createApp(model, intake, options));
  const sockets = new Set<Socket>();
  server.on("connection", (socket) => sockets.add(socket.once("close", () => sockets.delete(socket))));
  try {
    await once(server.listen(port, host), "listening");
  } catch (cause) {
    const message = `The server cannot start: ${messageOf(cause)}. Choose another --port or --host.`;
    throw new KernelError("IO_ERROR", message, { cause });
  }
  server.on("error", options.onError);
  intake.start();
  const bound = server.address() as AddressInfo;
  return {
    url: `http://${bound.family === "IPv6" ? `[${bound.address}]` : bound.address}:${bound.port}/v1`,
    async close() {
      server.close();
      // The server's "close" event comes before those of its sockets, and it is a socket's that cancels its request.
      await Promise.all(
        [...sockets].map((socket) => new Promise((resolve) => socket.destroy().once("close", resolve))),
      );
      await intake.close();
    },
  };
}
