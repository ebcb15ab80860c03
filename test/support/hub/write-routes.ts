import { failure, type HubReply, type HubRequest, json } from "./http.js";
import type { LoopbackHub } from "./server.js";
import { goesToLfs, hash, storedFile, StoredRepo } from "./store.js";

const bodyOf = (request: HubRequest) => JSON.parse(request.body.toString() || "{}");

export function reposRoute(hub: LoopbackHub, request: HubRequest): HubReply {
  const { name, organization, type = "model", visibility } = bodyOf(request);
  const id = `${organization}/${name}`;
  if (request.method === "DELETE") {
    return hub.repos.delete(`${type}:${id}`)
      ? json({})
      : failure(404, "Repository not found", "RepoNotFound");
  }
  if (hub.repo(id, type)) return failure(409, "You already created this repo");
  if (type === "kernel" && !hub.approved) return failure(403, "Forbidden");
  hub.repos.set(
    `${type}:${id}`,
    Object.assign(new StoredRepo(type, id), { private: visibility === "private" }),
  );
  return json({ url: `${hub.url}/${type === "kernel" ? "kernels/" : ""}${id}`, id });
}

function lfsBatch(hub: LoopbackHub, request: HubRequest): HubReply {
  const objects = bodyOf(request).objects.map(({ oid, size }: { oid: string; size: number }) => {
    if (hub.lfs.has(oid)) return { oid, size };
    const href = `${hub.storageUrl}/storage/${oid}`;
    if (size <= hub.partSize) return { oid, size, actions: { upload: { href } } };
    const parts = Array.from({ length: Math.ceil(size / hub.partSize) }, (_, i) => [
      i + 1,
      `${href}?part=${i + 1}`,
    ]);
    return {
      oid,
      size,
      actions: { upload: { href, header: { chunk_size: `${hub.partSize}`, ...Object.fromEntries(parts) } } },
    };
  });
  return json({ transfer: "basic", objects });
}

/** A whole object, one part, or the list of parts that completes an object. */
export function storageUpload(hub: LoopbackHub, request: HubRequest, oid: string): HubReply {
  let bytes = request.body;
  if (request.url.searchParams.has("part")) {
    const etag = hash("sha256", bytes);
    hub.lfs.set(etag, bytes);
    return { status: 200, headers: { etag } };
  }
  if (request.method === "POST")
    bytes = Buffer.concat(bodyOf(request).parts.map(({ etag }: { etag: string }) => hub.lfs.get(etag)));
  if (hash("sha256", bytes) !== oid) return failure(400, "The content does not match its hash");
  hub.lfs.set(oid, bytes);
  return json({});
}

function commit(hub: LoopbackHub, request: HubRequest, repo: StoredRepo, branch: string): HubReply {
  const tree = repo.tree(branch);
  for (const line of request.body.toString().split("\n").filter(Boolean)) {
    const { key, value } = JSON.parse(line);
    if (key === "header" && value.parentCommit && value.parentCommit !== repo.resolve(branch)) {
      return failure(412, "A commit has happened since");
    }
    if (key === "file") tree.set(value.path, storedFile(Buffer.from(value.content, "base64"), false));
    if (key === "deletedFile" && !tree.delete(value.path))
      return failure(404, "Entry not found", "EntryNotFound");
    if (key === "lfsFile") {
      if (!hub.lfs.has(value.oid)) return failure(422, "The LFS object has not been uploaded");
      tree.set(value.path, storedFile(hub.lfs.get(value.oid)!, true));
    }
  }
  const isPullRequest = request.url.searchParams.has("create_pr");
  const commitOid = repo.commit(isPullRequest ? undefined : branch, tree);
  const pullRequestUrl = isPullRequest
    ? `${hub.url}/${repo.name}/discussions/${repo.pullRequests.length}`
    : undefined;
  return json({ commitOid, commitUrl: `${hub.url}/${repo.name}/commit/${commitOid}`, pullRequestUrl });
}

export function writeRoute(
  hub: LoopbackHub,
  request: HubRequest,
  repo: StoredRepo,
  action: string,
  [branch]: string[],
) {
  if (action === "info") return lfsBatch(hub, request);
  if (action === "branch" && request.method === "POST") {
    const { startingPoint = "main", emptyBranch, overwrite } = bodyOf(request);
    if (repo.branches.has(branch!) && !overwrite) return failure(409, "Reference already exists");
    if (emptyBranch) repo.commit(branch, new Map());
    else repo.branches.set(branch!, repo.resolve(startingPoint)!);
    return json({});
  }
  if (!repo.branches.has(branch!)) return failure(404, "Invalid rev id", "RevisionNotFound");
  switch (action) {
    case "branch":
      return json({ deleted: repo.branches.delete(branch!) });
    case "preupload": {
      const files = bodyOf(request).files.map(({ path, size }: { path: string; size: number }) => ({
        path,
        uploadMode: goesToLfs(path, size) ? "lfs" : "regular",
        shouldIgnore: false,
      }));
      return json({ files });
    }
    case "commit":
      return commit(hub, request, repo, branch!);
    default:
      return failure(404, "No such route");
  }
}
