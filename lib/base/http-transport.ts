// One HTTP request, with proxies, redirects, authorisation and a time-out. Retries are in http-retry.ts.
// The Hub client and the wheel reader both use it.
import type { ConnectionOptions } from "node:tls";
import { getProxyForUrl } from "proxy-from-env";
import type { Dispatcher } from "undici";
import { KernelError, messageOf } from "./errors.js";
import { type Classify, displayUrl, responseError } from "./http-errors.js";

const MAX_REDIRECTS = 10;
const MAX_ERROR_BYTES = 64 * 1024;

export interface Exchange {
  url: URL;
  method?: string;
  headers?: RequestInit["headers"];
  body?: RequestInit["body"];
  /** The `Authorization` header, which is sent to `origin` and nowhere else. */
  auth?: { origin: string; header: string };
  classify: Classify;
  /** Used in place of the proxy variables. */
  proxy?: string;
  /** The certificates to use with a host. Connections are reused for as long as it gives the same object. */
  tlsFor?: (url: URL) => ConnectionOptions;
  /** The idle time-out: the longest wait for the headers, and for each chunk of the body. */
  timeoutMs: number;
  signal?: AbortSignal;
}

export interface Reply {
  /** Where the redirects ended. */
  url: URL;
  status: number;
  headers: Headers;
  body: AsyncIterable<Uint8Array>;
}

const NODE_TLS: ConnectionOptions = {};
/** By TLS settings, and then by proxy. */
const agents = new WeakMap<ConnectionOptions, Map<string, Dispatcher>>();

/** Node's own fetch takes no proxy or certificates. undici is slow to load, so only those bring it in. */
async function fetchVia(url: URL, init: RequestInit, proxy: string, tls = NODE_TLS): Promise<Response> {
  if (!proxy && tls === NODE_TLS) return fetch(url, init);
  if (proxy && !/^https?:$/.test(URL.parse(proxy)?.protocol ?? "")) {
    throw new KernelError(
      "INVALID_ARGUMENT",
      "HTTPS_PROXY, HTTP_PROXY and ALL_PROXY must name an http or https proxy.",
    );
  }
  const undici = await import("undici");
  const byProxy = agents.get(tls) ?? new Map<string, Dispatcher>();
  const dispatcher =
    byProxy.get(proxy) ??
    (proxy
      ? new undici.ProxyAgent({ uri: proxy, proxyTunnel: false, requestTls: tls, proxyTls: tls })
      : new undici.Agent({ connect: tls }));
  agents.set(tls, byProxy.set(proxy, dispatcher));
  return (undici.fetch as typeof fetch)(url, { ...init, dispatcher });
}

function redirectTarget(response: Response, from: URL): URL | undefined {
  const location = response.headers.get("location");
  if (!location || ![301, 302, 303, 307, 308].includes(response.status)) return undefined;
  const url = URL.parse(location, from.href);
  if (url && !url.username && (url.protocol === "https:" || url.protocol === from.protocol)) return url;
  throw new KernelError(
    "HUB_ERROR",
    `${displayUrl(from)} redirects to an address that is invalid or less secure.`,
  );
}

/** fetch's own message is only "fetch failed". The socket's or proxy's error is at the end of its `cause` chain. */
function rootCauseOf(error: unknown): unknown {
  const inner: unknown = error instanceof AggregateError ? error.errors[0] : (error as Error).cause;
  return inner ? rootCauseOf(inner) : error;
}

/** Reads a body into memory, or gives `undefined` as soon as it passes `limit` bytes. */
export async function collect(body: AsyncIterable<Uint8Array>, limit: number): Promise<Buffer | undefined> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of body) {
    size += chunk.length;
    if (size > limit) return undefined;
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** Sends a request and hands a successful reply to `consume`. Failures of the network are `HUB_UNAVAILABLE`. */
export async function exchange<T>(request: Exchange, consume: (reply: Reply) => Promise<T>): Promise<T> {
  const { method, body, auth, timeoutMs, signal } = request;
  let { url } = request;
  const proxyFor = ({ href }: URL) => request.proxy ?? getProxyForUrl(href);
  const controller = new AbortController();
  const stop = () => controller.abort();

  /** Only waiting for the peer is timed, so that a slow disk is not taken for a dead network. */
  async function awaitPeer<Value>(step: Promise<Value>): Promise<Value> {
    const timer = setTimeout(stop, timeoutMs);
    try {
      return await step;
    } catch (cause) {
      signal?.throwIfAborted();
      if (cause instanceof KernelError) throw cause;
      const reason = controller.signal.aborted
        ? `timed out after ${timeoutMs / 1000} s of silence`
        : messageOf(rootCauseOf(cause));
      const advice = proxyFor(url) ? "Check the proxy." : "Behind a proxy, set HTTPS_PROXY.";
      throw new KernelError("HUB_UNAVAILABLE", `${displayUrl(url)} cannot be read: ${reason}. ${advice}`, {
        cause,
      });
    } finally {
      clearTimeout(timer);
    }
  }

  async function* chunksOf(response: Response): AsyncGenerator<Uint8Array> {
    const reader = (response.body as ReadableStream<Uint8Array> | null)?.getReader();
    while (reader) {
      const { value } = await awaitPeer(reader.read());
      if (!value) return;
      yield value;
    }
  }

  signal?.throwIfAborted();
  signal?.addEventListener("abort", stop);
  try {
    for (let hops = 0; hops <= MAX_REDIRECTS; hops++) {
      const headers = new Headers(request.headers);
      headers.set("user-agent", "node-kernels");
      headers.delete("authorization");
      if (url.origin === auth?.origin) headers.set("authorization", auth.header);
      // With any other settings, fetch keeps the whole upload in memory in case it has to follow a redirect.
      const redirects =
        body instanceof Blob
          ? ({ redirect: "error", window: null } as const)
          : ({ redirect: "manual" } as const);
      const init = { method, headers, body, ...redirects, signal: controller.signal };
      const response = await awaitPeer(fetchVia(url, init, proxyFor(url), request.tlsFor?.(url)));
      if (response.ok) {
        return await consume({
          url,
          status: response.status,
          headers: response.headers,
          body: chunksOf(response),
        });
      }
      const text = await collect(chunksOf(response), MAX_ERROR_BYTES);
      const next = redirectTarget(response, url);
      if (!next) throw responseError(response, url, text?.toString() ?? "", request.classify);
      url = next;
    }
    throw new KernelError(
      "HUB_ERROR",
      `${displayUrl(request.url)} redirects more than ${MAX_REDIRECTS} times.`,
    );
  } finally {
    signal?.removeEventListener("abort", stop);
    // Frees the connection of a body that was not read to its end.
    stop();
  }
}
