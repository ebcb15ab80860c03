// A Hub on loopback that speaks the real HTTP protocol. LFS files are on a second origin, as on the real one.
// It runs in the calling process, so child processes that use it must be started asynchronously.
import {
  bytesReply,
  failure,
  type HubReply,
  type HubRequest,
  json,
  listen,
  serve,
  shutDown,
} from "./http.js";
import { readRoute } from "./read-routes.js";
import { type Files, goesToLfs, type RepoType, storedFile, StoredRepo } from "./store.js";
import { reposRoute, storageUpload, writeRoute } from "./write-routes.js";

/** Gives the reply to send instead. `normal` carries the request out, and gives the reply that it would get. */
export type Fault = (normal: () => HubReply, request: HubRequest) => HubReply;

export class LoopbackHub {
  url = "";
  storageUrl = "";
  /** The one valid token, that of the account `user`. */
  readonly token = "hf_loopback";
  readonly user = "tester";
  /** Whether the account may create repos of the `kernel` type. */
  approved = true;
  readonly trusted = new Set(["kernels-community"]);
  /** Repos that have a new name, which the old one redirects to. */
  readonly renamed = new Map<string, string>();
  pageSize = 1000;
  /** Larger LFS files are uploaded in parts. */
  partSize = 8 * 1024 * 1024;
  readonly requests: HubRequest[] = [];
  readonly repos = new Map<string, StoredRepo>();
  readonly lfs = new Map<string, Buffer>();
  #faults: { pattern: RegExp; fault: Fault; times: number }[] = [];
  readonly #servers = [0, 1].map(() => serve((request) => this.#handle(request)));

  static async start(): Promise<LoopbackHub> {
    const hub = new LoopbackHub();
    hub.url = await listen(hub.#servers[0]!);
    // Some releases of huggingface_hub tell the storage from the Hub by host name alone.
    hub.storageUrl = await listen(hub.#servers[1]!, "127.0.0.2");
    return hub;
  }

  async close(): Promise<void> {
    await Promise.all(this.#servers.map(shutDown));
  }

  repo(name: string, type: RepoType = "kernel"): StoredRepo | undefined {
    return this.repos.get(`${type}:${name}`);
  }

  /** Adds files to a branch, creating the repo and an empty branch as needed. Returns the commit. */
  publish(name: string, files: Files, { branch = "v1", type = "kernel" as RepoType } = {}): string {
    const repo = this.repo(name, type) ?? new StoredRepo(type, name);
    this.repos.set(`${type}:${name}`, repo);
    const tree = repo.tree(branch);
    for (const [path, content] of Object.entries(files)) {
      const bytes = Buffer.isBuffer(content) ? content : Buffer.from(content);
      const file = storedFile(bytes, goesToLfs(path, bytes.length));
      if (file.lfsOid) this.lfs.set(file.lfsOid, bytes);
      tree.set(path, file);
    }
    return repo.commit(branch, tree);
  }

  /** The sorted paths on a branch. */
  files(name: string, branch: string, type: RepoType = "kernel"): string[] {
    return [...(this.repo(name, type)?.tree(branch).keys() ?? [])].sort();
  }

  /** Applies `fault` to the next `times` requests whose "METHOD /path" matches. */
  inject(pattern: RegExp, fault: Fault, times = Infinity): void {
    this.#faults.push({ pattern, fault, times });
  }

  clearFaults(): void {
    this.#faults = [];
  }

  /** "METHOD /path" of each request since the last call. */
  takeRequests(): string[] {
    return this.requests.splice(0).map(({ method, path }) => `${method} ${path}`);
  }

  #handle(request: HubRequest): HubReply {
    this.requests.push(request);
    const rule = this.#faults.find(
      ({ pattern, times }) => times > 0 && pattern.test(`${request.method} ${request.path}`),
    );
    if (!rule) return this.#route(request);
    rule.times--;
    return rule.fault(() => this.#route(request), request);
  }

  #route(request: HubRequest): HubReply {
    const parts = request.url.pathname.split("/").slice(1).map(decodeURIComponent);
    const isRead = request.method === "GET" || request.method === "HEAD";
    if (parts[0] === "storage") {
      if (!isRead) return storageUpload(this, request, parts[1]!);
      return bytesReply(request, this.lfs.get(parts[1]!)!, { etag: '"storage-etag"' });
    }

    const signedIn = request.headers.authorization === `Bearer ${this.token}`;
    if (!signedIn && (request.headers.authorization || !isRead || parts[1] === "whoami-v2")) {
      return failure(401, "Invalid credentials in Authorization header");
    }
    if (parts[1] === "whoami-v2") {
      return json({ type: "user", name: this.user, orgs: [], auth: { accessToken: { role: "write" } } });
    }
    if (parts[1] === "repos") return reposRoute(this, request);
    if (parts[1] === "organizations") {
      const name = parts[2]!;
      if (name === this.user) return failure(404, "Not an organization");
      return json({ name, fullname: name, avatarUrl: "", trustedKernelPublisher: this.trusted.has(name) });
    }

    if (parts[0] === "api") parts.shift();
    const type = /^(kernel|model)s$/.test(parts[0]!) ? (parts.shift()!.slice(0, -1) as RepoType) : "model";
    const [owner, repoName, action, ...rest] = parts;
    const name = `${owner}/${repoName?.replace(/\.git$/, "")}`;
    if (this.renamed.has(name)) {
      const location = request.url.pathname.replace(name, this.renamed.get(name)!) + request.url.search;
      return { status: 307, headers: { location } };
    }
    const repo = this.repo(name, type);
    if (!repo || (repo.private && !signedIn)) {
      return signedIn
        ? failure(404, "Repository not found", "RepoNotFound")
        : failure(401, "Invalid username or password.");
    }
    return isRead
      ? readRoute(this, request, repo, action, rest)
      : writeRoute(this, request, repo, action!, rest);
  }
}
