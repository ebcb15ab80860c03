// Publishes built variants. Each changes in one commit, so an interrupted upload never leaves half a variant.
import { createHash } from "node:crypto";
import type { CommitOutput } from "@huggingface/hub";
import { KernelError } from "../base/errors.js";
import { signedInClient } from "./account.js";
import { checkRequest } from "./cache-layout.js";
import type { HubClient } from "./client.js";
import { reportingErrors } from "./failures.js";
import { httpFailureOf } from "../base/http-errors.js";
import { ensureRepo, type RepoId } from "./manage-repo.js";
import { RemoteRepo } from "./remote-repo.js";
import type { RepoType, TransferOptions } from "./types.js";
import {
  type Change,
  type FileSet,
  inheritedFiles,
  type LocalBuild,
  planCommits,
  readLocalBuild,
} from "./upload-plan.js";

/** kernel-builder's figure: the Hub times out on much larger commits. */
const OPERATIONS_PER_COMMIT = 1000;

export interface UploadOptions extends TransferOptions {
  repo: string;
  repoType?: RepoType;
  /** By default `vN`, from the version in the variants' metadata. */
  branch?: string;
  private?: boolean;
  /** Open pull requests instead of committing. */
  createPr?: boolean;
}

/** With the keys of kernel-builder's `--output-json`. */
export interface UploadResult {
  status: "uploaded" | "no_changes" | "pull_request_created";
  repo_id: string;
  branch: string;
  url: string;
  pull_requests: { branch: string; url: string }[];
  variants: readonly string[];
}

class Publisher {
  commits = 0;
  readonly pullRequests: UploadResult["pull_requests"] = [];

  constructor(
    private readonly client: HubClient,
    private readonly repo: RepoId,
    private readonly isPullRequest: boolean,
  ) {}

  /** A new `RemoteRepo` each time, because an instance caches branches and commits. */
  #remote(): RemoteRepo {
    return new RemoteRepo(this.client, this.repo.type, this.repo.name);
  }

  async hasBranch(branch: string): Promise<boolean> {
    return (await this.#remote().branches()).has(branch);
  }

  #commit(branch: string, { operations, sizes }: Change): Promise<CommitOutput | undefined> {
    const { repo, isPullRequest } = this;
    const { onProgress } = this.client.options;
    const total = [...sizes.values()].reduce((sum, size) => sum + size, 0);
    let loaded = 0;
    const report = () => onProgress?.({ phase: "upload", repo: repo.name, loaded, total });
    return this.client.withLibrary(async (hub, params) => {
      const title = "Upload with node-kernels";
      const events = hub.commitIter({
        ...params,
        repo,
        branch,
        title,
        operations,
        isPullRequest,
        useXet: false,
      });
      for (;;) {
        const { done, value } = await events.next();
        if (done) loaded = total;
        else if (value.event === "fileProgress" && value.state === "uploading" && value.progress === 1) {
          loaded += sizes.get(value.path) ?? 0;
        }
        report();
        if (done) return value;
      }
    });
  }

  /** Makes a branch hold `sets`. */
  async update(branch: string, sets: readonly FileSet[]): Promise<void> {
    const remote = this.#remote();
    const { files } = await remote.listTree(await remote.commitOf(branch), "", true);
    for (const change of await planCommits(
      sets,
      files,
      this.isPullRequest ? Infinity : OPERATIONS_PER_COMMIT,
    )) {
      const url = (await this.#commit(branch, change))?.pullRequestUrl;
      if (url) this.pullRequests.push({ branch, url });
      this.commits++;
    }
  }

  /**
   * Uploads to a staging branch, and then creates `branch` at that commit. If `branch` were created first,
   * loaders would meanwhile see a newest version that is empty, or that has the builds inherited from `main`.
   */
  async create(branch: string, { sets, variants }: LocalBuild): Promise<void> {
    const { client, repo } = this;
    // The name depends on the variants, so parallel uploads do not collide and a retry reuses its own branch.
    const staging = `upload-${createHash("sha256")
      .update([branch, ...variants].join())
      .digest("hex")
      .slice(0, 12)}`;
    await client.withLibrary((hub, params) =>
      hub.createBranch({ ...params, repo, branch: staging, overwrite: true }),
    );
    try {
      await this.update(staging, [...sets, inheritedFiles(sets)]);
      const revision = await this.#remote().commitOf(staging);
      await client.withLibrary((hub, params) => hub.createBranch({ ...params, repo, branch, revision }));
      this.commits++;
    } catch (error) {
      if (httpFailureOf(error)?.status !== 409 || !(await this.hasBranch(branch))) throw error;
      await this.update(branch, sets);
    } finally {
      const removal = client.withLibrary((hub, params) =>
        hub.deleteBranch({ ...params, repo, branch: staging }),
      );
      await removal.catch(() => undefined);
    }
  }
}

function versionBranch({ versions }: LocalBuild): string {
  if (versions.length === 1) return `v${versions[0]}`;
  const message = `The variants are of different versions (${versions.join(", ")}). Remove the old ones, or build all again.`;
  throw new KernelError("INVALID_FILE", message);
}

/** Uploads the variants of a project or build folder, and its card to `main`. */
export function uploadKernel(project: string, options: UploadOptions): Promise<UploadResult> {
  const { repo: name, repoType: type = "kernel", createPr = false, signal, onProgress } = options;
  return reportingErrors(async () => {
    checkRequest(name, { revision: options.branch });
    const build = await readLocalBuild(project);
    const branch = options.branch ?? versionBranch(build);
    const client = signedInClient({ signal, onProgress });
    if (!createPr) await ensureRepo(client, { type, name }, options.private ?? false);

    const publisher = new Publisher(client, { type, name }, createPr);
    if (await publisher.hasBranch(branch)) await publisher.update(branch, build.sets);
    else if (!createPr) await publisher.create(branch, build);
    else
      throw new KernelError(
        "NOT_FOUND",
        `A pull request needs the branch ${branch}: ask a maintainer of ${name} for it.`,
      );
    if (build.card) await publisher.update("main", [build.card]);

    return {
      status: publisher.commits === 0 ? "no_changes" : createPr ? "pull_request_created" : "uploaded",
      repo_id: name,
      branch,
      url: `${client.repoUrl(type, name)}/tree/${encodeURIComponent(branch)}`,
      pull_requests: publisher.pullRequests,
      variants: build.variants,
    };
  }, signal);
}
