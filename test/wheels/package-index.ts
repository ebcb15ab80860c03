import { onTestFinished } from "vitest";
import { bytesReply, type HubReply, type HubRequest, listen, serve, shutDown } from "../support/hub/http.js";

/** A package index on loopback that lists `files` for every project. `alter` may change its replies for a wheel. */
export async function startIndex(files: Record<string, Buffer>) {
  const index = {
    origin: "",
    requests: [] as HubRequest[],
    /** The bytes of wheels in its replies. */
    sent: 0,
    alter: ((reply) => reply) as (reply: HubReply, request: HubRequest) => HubReply,
  };
  const server = serve((request) => {
    index.requests.push(request);
    if (request.path.startsWith("/simple/")) {
      const links = Object.keys(files).map(
        (name) => `<A HREF='../../files/${name}?a=1&amp;b=2#md5=0'>link</A>`,
      );
      return { status: 200, body: links.join("<br>") };
    }
    const reply = index.alter(bytesReply(request, files[request.path.slice("/files/".length)], {}), request);
    index.sent += Math.min(reply.stop?.after ?? Infinity, reply.body?.length ?? 0);
    return reply;
  });
  index.origin = await listen(server);
  onTestFinished(() => shutDown(server));
  return index;
}

/** The variables that hide this machine's own settings for pip. */
export const ISOLATED = {
  ...Object.fromEntries(
    Object.keys(process.env)
      .filter((name) => /^PIP_|^(https?|all)_proxy$/i.test(name))
      .map((name) => [name, undefined]),
  ),
  PIP_CONFIG_FILE: "/dev/null",
};
