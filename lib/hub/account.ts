import * as v from "valibot";
import { KernelError } from "../base/errors.js";
import { HubClient } from "./client.js";
import type { TransferOptions } from "./types.js";

const accountReply = v.object({
  name: v.string(),
  orgs: v.optional(v.array(v.object({ name: v.string() })), []),
  auth: v.optional(v.object({ accessToken: v.optional(v.object({ role: v.optional(v.string()) })) })),
});

export type Account = v.InferOutput<typeof accountReply>;

/** A client for writing, which needs a token. */
export function signedInClient(options: TransferOptions = {}): HubClient {
  const client = new HubClient({ ...options, authenticated: true });
  if (client.hasToken) return client;
  throw new KernelError("ACCESS_DENIED", "This needs a Hub token with write access. Put one in HF_TOKEN.");
}

/** The account that the token belongs to. */
export async function whoami(client = signedInClient()): Promise<Account> {
  return (await client.getJson("/api/whoami-v2", accountReply)).value;
}
