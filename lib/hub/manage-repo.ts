// Creates and deletes repos on the Hub.
import * as v from "valibot";
import { KernelError } from "../base/errors.js";
import { signedInClient, whoami } from "./account.js";
import { checkRequest } from "./cache-layout.js";
import type { HubClient } from "./client.js";
import { hasCode, ignoring } from "./failures.js";
import { httpFailureOf } from "../base/http-errors.js";
import type { RepoType } from "./types.js";

const APPROVAL_URL = "https://huggingface.co/spaces/kernels-community/README/discussions/new";

export interface RepoId {
  type: RepoType;
  name: string;
}

/** The Hub gives the same 403 for a read-only token, a foreign owner and a missing approval. This tells them apart. */
async function explainRefusal(
  client: HubClient,
  { type, name }: RepoId,
  cause: KernelError,
): Promise<KernelError> {
  const account = await whoami(client);
  const owner = name.split("/")[0]!;
  const denied = (why: string) =>
    new KernelError("ACCESS_DENIED", `${name} cannot be created: ${why}`, { cause });
  if (account.auth?.accessToken?.role === "read")
    return denied("the token can only read. Use one that can write.");
  if (![account, ...account.orgs].some((each) => each.name.toLowerCase() === owner.toLowerCase())) {
    return denied(`the token is that of ${account.name}, who is not ${owner} or a member of it.`);
  }
  if (type === "model") return cause;
  const scope =
    account.auth?.accessToken?.role === "fineGrained" ? ", unless its permissions leave out this owner" : "";
  return new KernelError(
    "NOT_APPROVED",
    `The token is valid, but ${owner} is not approved to publish kernel repos${scope}. Ask at ${APPROVAL_URL}, ` +
      "saying what the kernel does and where its source is. Until then, --repo-type model needs no approval.",
    { cause },
  );
}

/** Creates the repo unless it exists. */
export async function ensureRepo(client: HubClient, repo: RepoId, isPrivate: boolean): Promise<void> {
  const describe = () =>
    client.getJson(
      `/api/${repo.type}s/${repo.name}/revision/main`,
      v.object({ private: v.optional(v.boolean()) }),
    );
  let existing = await describe().catch(ignoring("NOT_FOUND"));
  if (!existing) {
    // Without --private, the organisation's default visibility applies, and that may be private.
    const visibility = isPrivate ? "private" : undefined;
    try {
      await client.withLibrary((hub, params) =>
        hub.createRepo({ ...params, repo, visibility, accessToken: "" }),
      );
      return;
    } catch (error) {
      const status = httpFailureOf(error)?.status;
      if (status === 403) throw await explainRefusal(client, repo, error as KernelError);
      if (status !== 409) throw error;
      existing = await describe();
    }
  }
  if (isPrivate && existing.value.private !== true) {
    const message = `${repo.name} exists and is public, so nothing was uploaded. Make it private on the Hub, or drop --private.`;
    throw new KernelError("INVALID_ARGUMENT", message);
  }
}

/** Deletes a repo with all its versions, or only one branch of it. */
export async function deleteFromHub(repo: RepoId, branch?: string): Promise<void> {
  checkRequest(repo.name, { revision: branch });
  try {
    await signedInClient().withLibrary((hub, params) =>
      branch === undefined
        ? hub.deleteRepo({ ...params, repo, accessToken: "" })
        : hub.deleteBranch({ ...params, repo, branch }),
    );
  } catch (cause) {
    if (!hasCode(cause, "NOT_FOUND")) throw cause;
    const what = `${branch === undefined ? "" : `branch ${branch} in a `}${repo.type} repo ${repo.name}`;
    throw new KernelError("NOT_FOUND", `The Hub has no ${what}. Check the spelling and --repo-type.`, {
      cause,
    });
  }
}
