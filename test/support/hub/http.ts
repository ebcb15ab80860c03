import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type Server, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";

export interface HubRequest {
  method: string;
  /** Decoded, without the query. The storage host's paths start with `/storage/`. */
  path: string;
  url: URL;
  headers: IncomingHttpHeaders;
  body: Buffer;
}

export interface HubReply {
  status: number;
  headers?: Record<string, string>;
  body?: Buffer | string;
  /** Sends only so many bytes of the body, then drops the connection or falls silent. */
  stop?: { after: number; how: "cut" | "stall" };
  /** Accepts the request and never answers. */
  hang?: boolean;
}

export const json = (value: unknown, headers = {}): HubReply => ({
  status: 200,
  headers: { "content-type": "application/json", ...headers },
  body: JSON.stringify(value),
});

export const failure = (status: number, error: string, code?: string): HubReply => ({
  ...json({ error }, { "x-error-message": error, ...(code && { "x-error-code": code }) }),
  status,
});

/** A file's bytes, or the part that `Range` asks for. */
export function bytesReply({ headers }: HubRequest, bytes: Buffer, extra: Record<string, string>): HubReply {
  const range = /^bytes=(\d+)-(\d*)$/.exec(headers.range ?? "");
  if (!range) return { status: 200, headers: { "accept-ranges": "bytes", ...extra }, body: bytes };
  const [start, end] = [Number(range[1]), Math.min(Number(range[2] || Infinity), bytes.length - 1)];
  if (start >= bytes.length) return failure(416, "Range not satisfiable");
  const contentRange = `bytes ${start}-${end}/${bytes.length}`;
  return {
    status: 206,
    headers: { ...extra, "content-range": contentRange },
    body: bytes.subarray(start, end + 1),
  };
}

function send(response: ServerResponse, { status, headers, body = "", stop, hang }: HubReply): void {
  if (hang) return;
  const bytes = typeof body === "string" ? Buffer.from(body) : body;
  response.writeHead(status, { "content-length": bytes.length, ...headers });
  if (!stop || stop.after >= bytes.length) response.end(bytes);
  else response.write(bytes.subarray(0, stop.after), () => stop.how === "cut" && response.socket?.end());
}

export async function listen(server: Server, host = "127.0.0.1"): Promise<string> {
  await once(server.listen(0, host), "listening");
  return `http://${host}:${(server.address() as AddressInfo).port}`;
}

export async function shutDown(server: Server): Promise<void> {
  const closed = new Promise((resolve) => server.close(resolve));
  server.closeAllConnections();
  await closed;
}

export function serve(handle: (request: HubRequest) => HubReply): Server {
  return createServer((incoming, response) => {
    const chunks: Buffer[] = [];
    incoming.on("data", (chunk: Buffer) => chunks.push(chunk));
    incoming.on("end", () => {
      const { method = "GET", headers } = incoming;
      const url = new URL(incoming.url!, `http://${headers.host}`);
      send(
        response,
        handle({ method, url, path: decodeURIComponent(url.pathname), headers, body: Buffer.concat(chunks) }),
      );
    });
  });
}
