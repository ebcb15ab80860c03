import pMap from "p-map";
import * as v from "valibot";
import { checkShape } from "../base/document.js";
import { KernelError } from "../base/errors.js";
import { isCommit, isRepoId, isSafePath, KERNEL_REPO_TYPES } from "./cache-layout.js";
import type { HubClient } from "./client.js";
import { downloadBlob } from "./download.js";
import { hasCode, ignoring } from "./failures.js";
import { httpFailureOf } from "../base/http-errors.js";
import { type DeclaredTrust, declaresTrust } from "./declared-trust.js";
import { NEW_OWNER_RECORD, TRUST_RECORD } from "./receipt.js";
import { RepoCache } from "./repo-cache.js";
import { Repo, untrusted } from "./repo.js";
import type { Listing, RepoFile, RepoType } from "./types.js";

const PARALLEL_DOWNLOADS = 8;
const MAX_LISTED_ENTRIES = 200_000;

// Commit ids, hashes and file names from the server become local paths, so each is validated strictly.
const commitId = v.custom<string>(isCommit, "not a commit id");
const safePath = v.pipe(
  v.string(),
  v.check(isSafePath, (issue) => `unsafe path ${JSON.stringify(issue.input)}`),
);
const hex = (length: number) => v.pipe(v.string(), v.regex(new RegExp(`^[0-9a-f]{${length}}$`)));

const refsReply = v.object({ branches: v.array(v.object({ name: v.string(), targetCommit: commitId })) });
const revisionReply = v.object({ sha: commitId });
const overviewReply = v.object({ trustedKernelPublisher: v.optional(v.unknown()) });
const treeEntry = v.variant("type", [
  v.object({ type: v.literal("directory"), path: safePath }),
  v.object({
    type: v.literal("file"),
    path: safePath,
    size: v.pipe(v.number(), v.safeInteger(), v.minValue(0)),
    oid: hex(40),
    // The Hub masks this hash with asterisks in a gated repo that the user may not read.
    lfs: v.nullish(v.object({ oid: v.union([hex(64), v.pipe(v.string(), v.regex(/^\*+$/))]) })),
  }),
]);

export class RemoteRepo extends Repo {
  #branches?: Map<string, string>;
  readonly #commits = new Map<string, string>();
  readonly #listings = new Map<string, Promise<Listing>>();
  /** The owners who must be trusted: the one in the repo's name, and any that the Hub redirects to after a transfer. */
  readonly #owners = new Set([this.name.split("/")[0]!]);

  constructor(
    readonly client: HubClient,
    type: RepoType,
    name: string,
  ) {
    super(new RepoCache(type, name));
  }

  /** Tries each repo type in turn. The probe fetches the branches or the commit, which the caller needs next anyway. */
  static async open(
    client: HubClient,
    name: string,
    revision?: string,
    types = KERNEL_REPO_TYPES,
  ): Promise<RemoteRepo> {
    for (const type of types) {
      const repo = new RemoteRepo(client, type, name);
      try {
        await (revision === undefined ? repo.branches() : repo.commitOf(revision));
        return repo;
      } catch (error) {
        if (httpFailureOf(error)?.errorCode === "RevisionNotFound")
          throw repo.missing(`revision "${revision}"`);
        if (!hasCode(error, "NOT_FOUND")) throw error;
      }
    }
    // A mirror may give the same reply for a missing revision as for a missing repo.
    const having = revision === undefined || revision === "main" ? "" : ` with the revision "${revision}"`;
    const absence = `${client.endpoint} has no ${types.join(" or ")} repo ${name}${having}`;
    if (client.tokenRejection) {
      const { message, cause } = client.tokenRejection;
      throw new KernelError("ACCESS_DENIED", `${absence} that is public. ${message}`, { cause });
    }
    const access = client.hasToken ? "the token needs access to it" : "set HF_TOKEN";
    throw new KernelError("NOT_FOUND", `${absence}. Check the spelling; if it is private, ${access}.`);
  }

  async #get<Schema extends v.GenericSchema>(path: string, schema: Schema): Promise<v.InferOutput<Schema>> {
    const { value, url } = await this.client.getJson(`/api/${this.cache.type}s/${this.name}/${path}`, schema);
    const current = /\/api\/(?:kernel|model)s\/([^/]+\/[^/]+)\//.exec(url.pathname)?.[1];
    const owner = isRepoId(current) ? current.split("/")[0]! : undefined;
    if (owner && !this.#owners.has(owner)) {
      this.#owners.add(owner);
      await Promise.all([this.cache.forget(TRUST_RECORD), this.cache.record(NEW_OWNER_RECORD, owner)]);
    }
    return value;
  }

  async branches(): Promise<ReadonlyMap<string, string>> {
    this.#branches ??= new Map(
      (await this.#get("refs", refsReply)).branches.map((b) => [b.name, b.targetCommit]),
    );
    return this.#branches;
  }

  async commitOf(revision: string): Promise<string> {
    const known = this.#branches?.get(revision) ?? this.#commits.get(revision);
    const commit = known ?? (await this.#get(`revision/${encodeURIComponent(revision)}`, revisionReply)).sha;
    this.#commits.set(revision, commit);
    return commit;
  }

  list(commit: string, folder: string, recursive: boolean): Promise<Listing> {
    const path = this.listingPath(commit, folder, recursive);
    const listing =
      this.#listings.get(path) ??
      this.listTree(commit, folder, recursive).then(async (fresh) => {
        await this.cache.record(path, JSON.stringify(fresh));
        return fresh;
      });
    this.#listings.set(path, listing);
    return listing;
  }

  /** Like `list`, but leaves nothing in the cache. */
  async listTree(commit: string, folder: string, recursive: boolean): Promise<Listing> {
    const source = `The listing of ${this.name}`;
    const prefix = folder && `${folder}/`;
    const files = new Map<string, RepoFile>();
    const folders = new Set<string>();
    const read = this.client.withLibrary(async (hub, params) => {
      const repo = { type: this.cache.type, name: this.name };
      let count = 0;
      for await (const item of hub.listFiles({
        ...params,
        repo,
        revision: commit,
        path: folder,
        recursive,
      })) {
        if (++count > MAX_LISTED_ENTRIES)
          throw new Error(`more than ${MAX_LISTED_ENTRIES} files in ${this.name}`);
        const entry = checkShape(item, treeEntry, source, "HUB_ERROR");
        if (!entry.path.startsWith(prefix)) throw new Error(`${entry.path} in the listing of ${folder}`);
        if (entry.type === "directory") {
          if (!recursive) folders.add(entry.path.slice(prefix.length));
        } else if (entry.lfs?.oid.startsWith("*")) {
          throw (
            this.client.tokenRejection ??
            new KernelError(
              "ACCESS_DENIED",
              `${this.name} is gated. Ask for access on its page, and set HF_TOKEN.`,
            )
          );
        } else {
          files.set(entry.path, { path: entry.path, size: entry.size, oid: entry.lfs?.oid ?? entry.oid });
        }
      }
    });
    await read.catch((error: unknown) => {
      if (httpFailureOf(error)?.status !== 404 || files.size + folders.size > 0) throw error;
    });
    return { files: [...files.values()], folders: [...folders] };
  }

  async checkTrust(trusted: DeclaredTrust): Promise<void> {
    const undeclared = [...this.#owners].filter((owner) => !declaresTrust(trusted, this.name, owner));
    for (const owner of undeclared) {
      // A user, unlike an organisation, has no overview.
      const reply = await this.client
        .getJson(`/api/organizations/${owner}/overview`, overviewReply)
        .catch(ignoring("NOT_FOUND"));
      if (reply?.value.trustedKernelPublisher === true) continue;
      await this.cache.forget(TRUST_RECORD);
      throw untrusted(this.name, owner, `the Hub does not mark ${owner} as a trusted kernel publisher`);
    }
    // Other programs share the cache, so it records the Hub's word alone.
    if (undeclared.length === this.#owners.size) await this.cache.record(TRUST_RECORD, "");
  }

  missing(what: string): KernelError {
    return new KernelError("NOT_FOUND", `${this.name} has no ${what}.`);
  }

  checkAvailable(): void {
    // Every listed file can be downloaded.
  }

  protected async fetch(commit: string, files: readonly RepoFile[], report: boolean): Promise<void> {
    const { client, cache, name: repo } = this;
    const base = `${client.repoUrl(cache.type, repo)}/resolve/${commit}`;
    const blobs = [...new Map(files.map((file) => [file.oid, file])).values()];
    const total = blobs.reduce((sum, file) => sum + file.size, 0);
    const onProgress = report ? client.options.onProgress : undefined;
    let loaded = 0;
    const failures: unknown[] = [];
    const download = async (file: RepoFile) => {
      if (failures.length > 0) return;
      const url = new URL(`${base}/${file.path.split("/").map(encodeURIComponent).join("/")}`);
      let counted = 0;
      const onBytes = (bytes: number) => {
        if (bytes <= counted) return;
        loaded += bytes - counted;
        counted = bytes;
        onProgress?.({ phase: "download", repo, loaded, total });
      };
      // Running downloads finish before a failure is thrown, so that nothing writes to the cache afterwards.
      await downloadBlob(cache, { client, url, file, onBytes }).catch((error: unknown) =>
        failures.push(error),
      );
    };
    onProgress?.({ phase: "download", repo, loaded, total });
    await pMap(blobs, download, { concurrency: PARALLEL_DOWNLOADS });
    if (failures.length > 0) throw failures[0];
  }
}
