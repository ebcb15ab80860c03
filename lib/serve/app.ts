/** The routes. */
import express, { type Express, type NextFunction, type Request, type Response } from "express";
import { KernelError } from "../base/errors.js";
import { guardAccess, type Access } from "./access.js";
import { ApiError, apiErrorOf, checkName } from "./common/api-error.js";
import { unixTime } from "./common/request.js";
import { DIALECTS, type DialectPath } from "./dialects/index.js";
import { anthropicErrorOf } from "./dialects/messages.js";
import type { EmbeddingService } from "./embedding-service.js";
import type { Metrics } from "./metrics.js";
import type { TextService } from "./text-service.js";

export interface AppOptions extends Access {
  /** Called with each failure that is not a client's fault. */
  onError: (error: unknown) => void;
}

export interface Services {
  text?: TextService;
  embeddings?: EmbeddingService;
  metrics: Metrics;
}

type Handler = (request: Request, response: Response) => Promise<void>;

/** A client that stops reading a finished answer keeps its place in the queue for this long. */
const UNREAD_MS = 60_000;

/** The POST endpoints of the models that are served, by path. */
function endpointsOf({ text, embeddings }: Services): Map<string, Handler> {
  const endpoints = new Map<string, Handler>();
  if (text) {
    for (const path of Object.keys(DIALECTS))
      endpoints.set(path, text.answer.bind(text, path as DialectPath));
    endpoints.set("/v1/messages/count_tokens", text.countTokens.bind(text));
  }
  if (embeddings) endpoints.set("/v1/embeddings", embeddings.answer.bind(embeddings));
  return endpoints;
}

export function createApp(services: Services, options: AppOptions): Express {
  const { metrics } = services;
  const models = [services.text, services.embeddings].filter((service) => service !== undefined);
  const cards = models.map(({ name, maxLength }) => ({
    id: name,
    object: "model",
    created: unixTime(),
    owned_by: "node-kernels",
    max_model_len: maxLength,
  }));
  const endpoints = endpointsOf(services);
  const countRequests = () => models.reduce((sum, { admissions }) => sum + admissions.count, 0);
  let isBroken = false;

  const app = express()
    .disable("x-powered-by")
    .disable("etag")
    .get("/health", (_request, response) => {
      response
        .status(isBroken ? 503 : 200)
        .json({ status: isBroken ? "failed" : "ok", requests: countRequests() });
    })
    .use(guardAccess(options));

  for (const [path, handle] of endpoints) {
    app.post(path, async (request, response) => {
      metrics.watch(path, response);
      await handle(request, response).finally(() => response.setTimeout(UNREAD_MS));
    });
  }

  return (
    app
      .get("/metrics", async (_request, response) => metrics.send(response, countRequests()))
      .get("/v1/models", (_request, response) => void response.json({ object: "list", data: cards }))
      .get("/v1/models/*name", (request, response) => {
        const name = request.params.name.join("/");
        checkName(
          cards.map(({ id }) => id),
          name,
        );
        response.json(cards.find(({ id }) => id === name));
      })
      .use(({ method, path }) => {
        const routes = `POST ${[...endpoints.keys()].join(", ")}, and GET /v1/models, /metrics and /health`;
        const hint = path === "/v1/embeddings" && !services.embeddings ? " Start it with --embedder." : "";
        throw new ApiError(
          404,
          "unknown_url",
          `There is no ${method} ${path}. This server has ${routes}.${hint}`,
        );
      })
      // eslint-disable-next-line @typescript-eslint/no-unused-vars -- Express knows an error handler by its four parameters.
      .use((error: unknown, { path }: Request, response: Response, _next: NextFunction) => {
        const code = error instanceof KernelError ? error.code : undefined;
        if (code === "ABORTED") return; // the client has gone
        if (code === "CONTEXT_LOST") isBroken = true;
        const failure = apiErrorOf(error);
        if (failure.status >= 500) options.onError(error);
        // A stream that has started tells of its failure in an event, but /metrics still counts it by this status.
        response.status(failure.status);
        if (!response.headersSent)
          response.json(path.startsWith("/v1/messages") ? anthropicErrorOf(failure) : failure);
      })
  );
}
