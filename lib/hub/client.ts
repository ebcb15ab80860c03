import type * as v from "valibot";
import { parseDocument } from "../base/document.js";
import { isSystemError, KernelError } from "../base/errors.js";
import { displayUrl, httpFailureOf } from "../base/http-errors.js";
import { retrying } from "../base/http-retry.js";
import { collect, exchange, type Exchange, type Reply } from "../base/http-transport.js";
import { hasCode, warn } from "./failures.js";
import { classify, isBadToken } from "./http-errors.js";
import { accessToken, endpoint, isOffline, isSet, timeoutMs } from "./settings.js";
import type { RepoType, TransferOptions } from "./types.js";

const MAX_REPLY_BYTES = 32 * 1024 * 1024;
/** In effect no time-out: the Hub sends nothing during an upload, and Node's fetch detects a stalled one itself. */
const WRITE_TIMEOUT_MS = 24 * 60 * 60 * 1000;

export interface ClientOptions extends TransferOptions {
  /** Do not retry API calls, because the caller has a cached answer to fall back on. */
  failFast?: boolean;
  /** Send the token even under `HF_HUB_DISABLE_IMPLICIT_TOKEN`: the user has asked for a write. */
  authenticated?: boolean;
}

type Request = Pick<Exchange, "method" | "headers" | "body">;

/** Talks to the Hub as the environment configures it, with retries. */
export class HubClient {
  readonly endpoint = endpoint();
  #auth: Exchange["auth"];
  /** The Hub's rejection of the token, if it has rejected it. Reads have then gone on without the token. */
  tokenRejection?: KernelError;

  constructor(readonly options: ClientOptions = {}) {
    if (isOffline())
      throw new KernelError("HUB_UNAVAILABLE", "This needs the Hub, but HF_HUB_OFFLINE is set.");
    const token =
      options.authenticated || !isSet("HF_HUB_DISABLE_IMPLICIT_TOKEN") ? accessToken() : undefined;
    this.#auth = token ? { origin: new URL(this.endpoint).origin, header: `Bearer ${token}` } : undefined;
  }

  get hasToken(): boolean {
    return this.#auth !== undefined;
  }

  /** The URL of the repo's page, which is also the base of its files' URLs. */
  repoUrl(type: RepoType, name: string): string {
    return `${this.endpoint}/${type === "model" ? "" : "kernels/"}${name}`;
  }

  /** Repeats `attempt` while the Hub is unavailable. */
  retrying<T>(attempt: () => Promise<T>, progress?: () => number): Promise<T> {
    const { signal, onProgress } = this.options;
    const onWait = (seconds: number, error: KernelError) => {
      if (httpFailureOf(error)?.status === 429)
        warn(`The Hub's rate limit is reached; waiting ${Math.ceil(seconds)} s.`);
      onProgress?.({ phase: "wait", seconds, reason: error.message });
    };
    return retrying(attempt, { progress, onWait, signal });
  }

  /** Requests a file from byte `offset` on. The caller does the retries. */
  stream<T>(url: URL, offset: number, consume: (reply: Reply) => Promise<T>): Promise<T> {
    const headers = { "accept-encoding": "identity", ...(offset > 0 && { range: `bytes=${offset}-` }) };
    const timeout = timeoutMs("HF_HUB_DOWNLOAD_TIMEOUT");
    return this.#exchange({ url, headers, timeoutMs: timeout }, consume);
  }

  /** The Hub answers 401 to a bad token even for a public repo, so such a read is repeated without the token. */
  async #exchange<T>(request: Omit<Exchange, "classify">, consume: (reply: Reply) => Promise<T>): Promise<T> {
    const { authenticated, signal } = this.options;
    const auth = this.#auth;
    const send = (auth: Exchange["auth"]) => exchange({ ...request, auth, classify, signal }, consume);
    try {
      return await send(auth).catch((error: unknown) => {
        const failure = httpFailureOf(error);
        if (!auth || authenticated || failure?.status !== 401) throw error;
        if (isBadToken(failure)) {
          this.#auth = undefined;
          this.tokenRejection = error as KernelError;
          warn(`The Hub rejected the token (${failure.text}), so reads go on without it. Log in again.`);
        }
        return send(undefined);
      });
    } catch (error) {
      // A gated repo refuses anonymous reads, and the token is then what the user has to fix.
      throw (hasCode(error, "ACCESS_DENIED") && this.tokenRejection) || error;
    }
  }

  #call(url: URL, { method = "GET", headers, body }: Request = {}): Promise<Reply & { bytes: Buffer }> {
    const timeout = method === "GET" ? timeoutMs("HF_HUB_ETAG_TIMEOUT") : WRITE_TIMEOUT_MS;
    const attempt = () =>
      this.#exchange({ url, method, headers, body, timeoutMs: timeout }, async (reply) => {
        const bytes = await collect(reply.body, MAX_REPLY_BYTES);
        if (!bytes)
          throw new KernelError("HUB_ERROR", `${displayUrl(url)} sent over ${MAX_REPLY_BYTES} bytes.`);
        const notice = reply.headers.get("x-hf-warning");
        if (notice) warn(`The Hub says: ${notice}`);
        return { ...reply, bytes };
      });
    return this.options.failFast ? attempt() : this.retrying(attempt);
  }

  /** Calls an endpoint that `@huggingface/hub` does not cover. `url` is where redirects led. */
  async getJson<Schema extends v.GenericSchema>(
    path: string,
    schema: Schema,
  ): Promise<{ value: v.InferOutput<Schema>; url: URL }> {
    const { bytes, url } = await this.#call(new URL(this.endpoint + path));
    return {
      value: parseDocument(bytes, JSON.parse, schema, `The reply of ${displayUrl(url)}`, "HUB_ERROR"),
      url,
    };
  }

  /** Runs a function of `@huggingface/hub` over this client, which adds the token itself. */
  async withLibrary<T>(
    task: (
      hub: typeof import("@huggingface/hub"),
      params: { hubUrl: string; fetch: typeof fetch },
    ) => Promise<T>,
  ): Promise<T> {
    const hub = await import("@huggingface/hub");
    const visited = new Set<string>();
    const fetch = async (input: string | URL | globalThis.Request, init?: RequestInit) => {
      const asked = new URL(input instanceof globalThis.Request ? input.url : input);
      const { url, status, headers: received, bytes } = await this.#call(asked, init);
      const headers = new Headers(received);
      headers.delete("x-hf-warning"); // The library would print it.
      // The library stops paging at a relative Link header, so the link is made absolute.
      const next = /<([^>]*)>;\s*rel="?next\b/.exec(received.get("link") ?? "")?.[1];
      if (next !== undefined) {
        const { href } = new URL(next, url);
        if (visited.has(href))
          throw new KernelError("HUB_ERROR", `The pages of ${displayUrl(url)} form a loop.`);
        visited.add(href);
        headers.set("link", `<${href}>; rel="next"`);
      }
      return new Response(bytes.length > 0 ? bytes : null, { status, headers });
    };
    try {
      return await task(hub, { hubUrl: this.endpoint, fetch });
    } catch (cause) {
      if (cause instanceof KernelError || !(cause instanceof Error) || isSystemError(cause)) throw cause;
      throw new KernelError("HUB_ERROR", `${this.endpoint} sent an unexpected reply: ${cause.message}`, {
        cause,
      });
    }
  }
}
