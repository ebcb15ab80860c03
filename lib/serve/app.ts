/** The routes. */
import express, { type Express, type NextFunction, type Request, type Response } from "express";
import { KernelError } from "../base/errors.js";
import type { Model } from "../llm/index.js";
import { guardAccess, type Access } from "./access.js";
import { sendError, sendEvents, sendWhole, unixTime } from "./answer.js";
import { ApiError, apiErrorOf } from "./api-error.js";
import { ENDPOINTS, type EndpointName } from "./endpoints.js";
import type { IntakeQueue } from "./intake-queue.js";
import { checkName } from "./intake.js";
import { Admissions, bodyReader, defaultMaxBody, type Limits } from "./limits.js";
import { optionsOf } from "./requests.js";

export interface AppOptions extends Access, Limits {
  /** What requests call the model. */
  name: string;
  /** Called with each failure that is not a client's fault. */
  onError: (error: unknown) => void;
}

/** A client that stops reading a finished answer keeps its place in the queue for this long. */
const UNREAD_MS = 60_000;

export function createApp(model: Model, intake: IntakeQueue, options: AppOptions): Express {
  const admissions = new Admissions(options.maxQueue);
  const readBody = bodyReader(options.maxBody ?? defaultMaxBody(model.maxContext));
  const card = {
    id: options.name,
    object: "model",
    created: unixTime(),
    owned_by: "node-kernels",
    max_model_len: model.maxContext,
  };
  let lastOwner: string | undefined;
  let isBroken = false;

  const complete = (endpoint: EndpointName) => async (request: Request, response: Response) => {
    const signal = admissions.admit(request, response);
    const bytes = await readBody(request, response);
    const { request: body, ids, stable, maxTokens } = await intake.takeIn(endpoint, bytes, signal);
    const answer = model.runner.generate(ids, { ...optionsOf(body), maxTokens, signal }, { stable });
    // Prefix reuse shows in `usage` and in the timing, so it could tell one user how another's prompt began. Nothing
    // may be awaited between here and the answer's first read, or another request could get in after the reset.
    const owner = JSON.stringify([body.user, body.safety_identifier, body.prompt_cache_key]);
    if (owner !== lastOwner) model.reset();
    lastOwner = owner;
    await (body.stream ? sendEvents : sendWhole)(response, ENDPOINTS[endpoint], body, answer);
    response.setTimeout(UNREAD_MS);
  };

  return (
    express()
      .disable("x-powered-by")
      .disable("etag")
      .get("/health", (_request, response) => {
        response
          .status(isBroken ? 503 : 200)
          .json({ status: isBroken ? "failed" : "ok", requests: admissions.count });
      })
      .use(guardAccess(options))
      .get("/v1/models", (_request, response) => void response.json({ object: "list", data: [card] }))
      .get("/v1/models/*name", (request, response) => {
        checkName(card.id, request.params.name.join("/"));
        response.json(card);
      })
      .post("/v1/chat/completions", complete("chat"))
      .post("/v1/completions", complete("text"))
      .use(({ method, path }) => {
        const routes = "POST /v1/chat/completions, POST /v1/completions, GET /v1/models and GET /health";
        throw new ApiError(404, "unknown_url", `There is no ${method} ${path}. This server has ${routes}.`);
      })
      // eslint-disable-next-line @typescript-eslint/no-unused-vars -- Express knows an error handler by its four parameters.
      .use((error: unknown, _request: Request, response: Response, _next: NextFunction) => {
        const code = error instanceof KernelError ? error.code : undefined;
        if (code === "ABORTED") return; // the client has gone
        if (code === "CONTEXT_LOST") isBroken = true;
        const failure = apiErrorOf(error);
        if (failure.status >= 500) options.onError(error);
        sendError(response, failure);
      })
  );
}
