/** Serves a language model, an embedding model or both, over the OpenAI and Anthropic APIs. */
import { once } from "node:events";
import { createServer, IncomingMessage, ServerResponse } from "node:http";
import type { AddressInfo, Socket } from "node:net";
import type { Express, Request, Response } from "express";
import { KernelError, messageOf } from "../base/errors.js";
import type { Model } from "../llm/index.js";
import { checkAccess } from "./access.js";
import { createApp, type AppOptions } from "./app.js";
import { EmbeddingService, type ServedEmbedder } from "./embedding-service.js";
import type { Limits } from "./limits.js";
import { Metrics } from "./metrics.js";
import { TextService } from "./text-service.js";

/** Each `name` is what requests call the model. */
export interface Models {
  text?: { name: string; model: Model };
  embeddings?: ServedEmbedder;
}

export interface ServeOptions extends AppOptions, Limits {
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

/**
 * Express changes the prototype of each request and response, which puts all of Node's HTTP code on V8's slow paths.
 * Instances of these classes have Express's prototypes from the start.
 */
function classesFor(app: Express) {
  class AppRequest extends IncomingMessage {}
  class AppResponse<Incoming extends IncomingMessage> extends ServerResponse<Incoming> {}
  app.request = Object.setPrototypeOf(AppRequest.prototype, app.request) as Request;
  app.response = Object.setPrototypeOf(AppResponse.prototype, app.response) as Response;
  return { IncomingMessage: AppRequest, ServerResponse: AppResponse };
}

export async function startServer(models: Models, options: ServeOptions): Promise<Server> {
  checkAccess(options);
  const { host, port } = options;
  const metrics = new Metrics(models.text?.model);
  const text = models.text && new TextService(models.text.name, models.text.model, options, metrics);
  const embeddings = models.embeddings && new EmbeddingService(models.embeddings, options, metrics);
  const timeouts = { requestTimeout: UPLOAD_MS, keepAliveTimeout: KEEP_ALIVE_MS };
  const app = createApp({ text, embeddings, metrics }, options);
  const server = createServer({ ...timeouts, ...classesFor(app) }, app);
  const sockets = new Set<Socket>();
  server.on("connection", (socket) => sockets.add(socket.once("close", () => sockets.delete(socket))));
  try {
    await once(server.listen(port, host), "listening");
  } catch (cause) {
    const message = `The server cannot start: ${messageOf(cause)}. Choose another --port or --host.`;
    throw new KernelError("IO_ERROR", message, { cause });
  }
  server.on("error", options.onError);
  text?.start();
  const bound = server.address() as AddressInfo;
  return {
    url: `http://${bound.family === "IPv6" ? `[${bound.address}]` : bound.address}:${bound.port}/v1`,
    async close() {
      server.close();
      // The server's "close" event comes before those of its sockets, and it is a socket's that cancels its request.
      await Promise.all(
        [...sockets].map((socket) => new Promise((resolve) => socket.destroy().once("close", resolve))),
      );
      await text?.close();
    },
  };
}
