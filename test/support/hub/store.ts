// The repos of the stand-in Hub: commits, branches and LFS objects, all in memory.
import { createHash } from "node:crypto";

export type RepoType = "kernel" | "model";
export type Files = Record<string, string | Uint8Array>;

export interface StoredFile {
  bytes: Buffer;
  /** The git blob id; for an LFS file, that of its pointer. */
  oid: string;
  lfsOid?: string;
}

export type Tree = Map<string, StoredFile>;

export const hash = (algorithm: string, ...parts: (string | Uint8Array)[]) =>
  parts.reduce((state, part) => state.update(part), createHash(algorithm)).digest("hex");

export const goesToLfs = (path: string, size: number) =>
  size > 0 && (/\.(so|safetensors|bin)$/.test(path) || size > 1e6);

export function storedFile(bytes: Buffer, lfs: boolean): StoredFile {
  const lfsOid = lfs ? hash("sha256", bytes) : undefined;
  const blob = lfs
    ? Buffer.from(`version https://git-lfs.github.com/spec/v1\noid sha256:${lfsOid}\n`)
    : bytes;
  return { bytes, lfsOid, oid: hash("sha1", `blob ${blob.length}\0`, blob) };
}

export class StoredRepo {
  readonly commits = new Map<string, Tree>();
  readonly branches = new Map<string, string>();
  readonly pullRequests: string[] = [];
  private = false;
  gated = false;

  constructor(
    readonly type: RepoType,
    readonly name: string,
  ) {
    this.commit("main", new Map([[".gitattributes", storedFile(Buffer.from("*.so filter=lfs\n"), false)]]));
  }

  resolve(revision: string): string | undefined {
    return this.commits.has(revision) ? revision : this.branches.get(revision);
  }

  /** A copy of the files at a revision. */
  tree(revision: string): Tree {
    return new Map(this.commits.get(this.resolve(revision) ?? ""));
  }

  /** With no branch, the commit is a pull request's. */
  commit(branch: string | undefined, tree: Tree): string {
    const id = hash(
      "sha1",
      `${this.type} ${this.name} ${this.commits.size}`,
      ...[...tree.values()].map(({ oid }) => oid),
    );
    this.commits.set(id, tree);
    if (branch) this.branches.set(branch, id);
    else this.pullRequests.push(id);
    return id;
  }
}
