/** Who may use the server: whoever has its key, or without one, programs on this machine. */
import { createHash, timingSafeEqual } from "node:crypto";
import { BlockList, isIP } from "node:net";
import type { RequestHandler } from "express";
import { KernelError } from "../base/errors.js";
import { ApiError } from "./common/api-error.js";

export interface Access {
  /** The address to listen on. */
  host: string;
  apiKey?: string;
}

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8);
LOOPBACK.addAddress("::1", "ipv6");

/** No name is looked up, since what it resolves to can change. */
function isLoopback(host: string): boolean {
  const family = isIP(host);
  return family === 0
    ? host.toLowerCase() === "localhost"
    : LOOPBACK.check(host, family === 4 ? "ipv4" : "ipv6");
}

export function checkAccess({ host, apiKey }: Access): void {
  if (apiKey === undefined && !isLoopback(host)) {
    throw new KernelError(
      "INVALID_ARGUMENT",
      `"${host}" is not a loopback address, so serving on it needs an API key. Set NODE_KERNELS_API_KEY, or leave --host out.`,
    );
  }
  if (apiKey !== undefined && !/^[!-~]+$/.test(apiKey)) {
    throw new KernelError(
      "INVALID_ARGUMENT",
      "The API key must be one or more printable ASCII characters, with no spaces, to travel in a header.",
    );
  }
}

/**
 * Guards against DNS rebinding: a web page can point its own name at 127.0.0.1, but its Host header keeps that name.
 */
const requireLoopbackName: RequestHandler = ({ hostname = "" }, _response, next) => {
  if (isLoopback(hostname.replace(/^\[(.*)\]$/, "$1"))) return next();
  throw new ApiError(
    403,
    "host_not_allowed",
    `The request is for "${hostname}", but without an API key this server answers only to localhost and loopback addresses. Use one, or start it with a key.`,
  );
};

/** Digests have one length, so comparing them gives away neither the key nor its length. */
const digestOf = (key: string) => createHash("sha256").update(key).digest();

export function guardAccess({ apiKey }: Access): RequestHandler {
  if (apiKey === undefined) return requireLoopbackName;
  const expected = digestOf(apiKey);
  return (request, response, next) => {
    // Anthropic's clients send the key as x-api-key, and some send a token of their own beside it.
    const bearer = /^Bearer +(\S+)$/i.exec(request.headers.authorization ?? "")?.[1];
    const given = [bearer, request.get("x-api-key")].filter((key) => key !== undefined);
    if (given.some((key) => timingSafeEqual(digestOf(key), expected))) return next();
    response.set("WWW-Authenticate", "Bearer");
    const problem = given.length > 0 ? "The API key is wrong" : "The request has no API key";
    throw new ApiError(
      401,
      "invalid_api_key",
      `${problem}. Send the server's as "Authorization: Bearer KEY" or "x-api-key: KEY".`,
    );
  };
}
