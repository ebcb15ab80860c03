import { posix } from "node:path";
import { bytesReply, failure, type HubReply, type HubRequest, json } from "./http.js";
import type { LoopbackHub } from "./server.js";
import { hash, type StoredFile, type StoredRepo, type Tree } from "./store.js";

const fileEntry = (path: string, { bytes, oid, lfsOid }: StoredFile) => ({
  type: "file",
  path,
  size: bytes.length,
  oid,
  ...(lfsOid && { lfs: { oid: lfsOid, size: bytes.length, pointerSize: 130 } }),
});

function listTree(hub: LoopbackHub, { url }: HubRequest, tree: Tree, folder: string): HubReply {
  const prefix = folder && `${folder}/`;
  const recursive = /^(true|1)$/i.test(url.searchParams.get("recursive") ?? "");
  const entries = new Map<string, object>();
  for (const [path, file] of tree) {
    if (!path.startsWith(prefix)) continue;
    entries.set(path, fileEntry(path, file));
    for (let parent = posix.dirname(path); parent !== (folder || "."); parent = posix.dirname(parent)) {
      entries.set(parent, { type: "directory", path: parent, size: 0, oid: hash("sha1", parent) });
    }
  }
  if (folder && entries.size === 0) return failure(404, `${folder} does not exist`, "EntryNotFound");
  const paths = [...entries.keys()].filter((path) => recursive || !path.includes("/", prefix.length)).sort();
  const start = Number(url.searchParams.get("cursor"));
  const end = start + hub.pageSize;
  const next = new URL(url);
  next.searchParams.set("cursor", String(end));
  const page = paths.slice(start, end).map((path) => entries.get(path));
  return json(page, end < paths.length ? { link: `<${next.href}>; rel="next"` } : {});
}

function resolveFile(hub: LoopbackHub, request: HubRequest, commit: string, file?: StoredFile): HubReply {
  const headers = { "x-repo-commit": commit };
  if (!file) {
    const reply = failure(404, "Entry not found", "EntryNotFound");
    return { ...reply, headers: { ...reply.headers, ...headers } };
  }
  if (!file.lfsOid) return bytesReply(request, file.bytes, { ...headers, etag: `"${file.oid}"` });
  const linked = { "x-linked-etag": `"${file.lfsOid}"`, "x-linked-size": String(file.bytes.length) };
  return {
    status: 302,
    headers: { ...headers, ...linked, location: `${hub.storageUrl}/storage/${file.lfsOid}?signature=secret` },
  };
}

/** `action` is the path's part after the repo's name, and `rest` the decoded parts after that. */
export function readRoute(
  hub: LoopbackHub,
  request: HubRequest,
  repo: StoredRepo,
  action = "revision",
  rest: string[],
) {
  if (action === "refs") {
    const branches = [...repo.branches].map(([name, targetCommit]) => ({
      name,
      ref: `refs/heads/${name}`,
      targetCommit,
    }));
    return json({ branches, tags: [], converts: [] });
  }
  const [revision = "main", ...parts] = rest;
  const commit = repo.resolve(revision);
  if (!commit) return failure(404, "Invalid rev id", "RevisionNotFound");
  const tree = repo.tree(commit);
  switch (action) {
    case "revision": {
      const siblings = [...tree.keys()].map((rfilename) => ({ rfilename }));
      return json({ id: repo.name, sha: commit, private: repo.private, gated: repo.gated, siblings });
    }
    case "tree":
      return listTree(hub, request, tree, parts.join("/"));
    case "resolve":
      if (repo.gated) return failure(403, "Access to this repo is restricted", "GatedRepo");
      return resolveFile(hub, request, commit, tree.get(parts.join("/")));
    default:
      return failure(404, "No such route");
  }
}
