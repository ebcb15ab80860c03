/** What `/metrics` tells Prometheus. Every label's value is one of the server's own words, never a client's. */
import type { Response } from "express";
import { Counter, exponentialBuckets, Gauge, Histogram, Registry } from "prom-client";
import type { Model } from "../llm/index.js";

/** From a millisecond to four minutes. */
const SECONDS = exponentialBuckets(0.001, 2, 19);

/** The status that nginx logs for a client that left before its reply was complete. */
const CLIENT_LEFT = 499;

export class Metrics {
  readonly #registry = new Registry();

  readonly #requests = new Counter({
    ...this.#about("requests_total", "Requests that have ended. The status 499 means that the client left."),
    labelNames: ["endpoint", "status"],
  });
  readonly #duration = new Histogram({
    ...this.#about("request_duration_seconds", "From a request's headers to the end of its reply."),
    labelNames: ["endpoint"],
    buckets: SECONDS,
  });
  readonly #firstToken = new Histogram({
    ...this.#about("time_to_first_token_seconds", "From a request's headers to its first token."),
    buckets: SECONDS,
  });
  readonly #tokens = new Counter({
    ...this.#about(
      "tokens_total",
      "Tokens of answered requests. Cached ones count as prompt too, and reasoning as generated.",
    ),
    labelNames: ["kind"],
  });
  readonly #inFlight = new Gauge(this.#about("requests_in_flight", "Requests that are running or waiting."));

  constructor(model?: Model) {
    if (!model) return;
    const { runner } = model;
    new Gauge({
      ...this.#about("sequences", "Answers that are being generated, or wait for a place in the batch."),
      labelNames: ["state"],
      collect() {
        const { running, waiting } = runner.activity;
        for (const [state, count] of Object.entries({ running, waiting })) this.set({ state }, count);
      },
    });
    new Gauge({
      ...this.#about(
        "kv_cache_pages",
        "Pages that running answers use, that keep a prefix for later, or that are free.",
      ),
      labelNames: ["state"],
      collect() {
        const { pages, pagesInUse: used, pagesCached: cached } = runner.activity;
        for (const [state, count] of Object.entries({ used, cached, free: pages - used - cached }))
          this.set({ state }, count);
      },
    });
    new Counter({
      ...this.#about("preemptions_total", "Times that an answer gave up its pages and waited."),
      collect() {
        this.reset();
        this.inc(runner.activity.preemptions);
      },
    });
  }

  /** Counts and times a request once it has ended. */
  watch(endpoint: string, response: Response): void {
    const stopTimer = this.#duration.startTimer({ endpoint });
    response.once("close", () => {
      stopTimer();
      this.#requests.inc({ endpoint, status: response.writableEnded ? response.statusCode : CLIENT_LEFT });
    });
  }

  /** Gives a function to call for each of a request's tokens. Only its first call counts. */
  timeFirstToken(): () => void {
    let stopTimer: (() => void) | undefined = this.#firstToken.startTimer();
    return () => {
      stopTimer?.();
      stopTimer = undefined;
    };
  }

  countTokens(counts: Record<string, number>): void {
    for (const [kind, count] of Object.entries(counts)) this.#tokens.inc({ kind }, count);
  }

  async send(response: Response, inFlight: number): Promise<void> {
    this.#inFlight.set(inFlight);
    response.type(this.#registry.contentType).end(await this.#registry.metrics());
  }

  #about(name: string, help: string) {
    return { name: `node_kernels_${name}`, help, registers: [this.#registry] };
  }
}
