// Checks a variant's digest, and the Sigstore signature over the metadata that holds it.
import { existsSync } from "node:fs";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { bundleFromJSON } from "@sigstore/bundle";
import { TrustedRoot } from "@sigstore/protobuf-specs";
import { type Signer, toSignedEntity, toTrustMaterial, Verifier } from "@sigstore/verify";
import { KernelError, messageOf } from "../base/errors.js";
import { homeFolder } from "../base/home.js";
import { checkDigest } from "./variants/digest.js";
import { METADATA_FILE, parseMetadata, SIGNATURE_FILE } from "./variants/metadata.js";
import { hasCode } from "./failures.js";
import { isOffline } from "./settings.js";

export const GITHUB_ISSUER = "https://token.actions.githubusercontent.com";

/** An accepted signer. */
export interface TrustedSigner {
  /** The OIDC issuer that vouches for `identity`. */
  issuer: string;
  /** An e-mail address, or a workflow's URL. */
  identity: string;
  /** The repository that the workflow ran for. It is checked because any repository can call a reusable workflow. */
  sourceRepository?: string;
}

function githubWorkflows(repository: string, workflows: readonly string[]): TrustedSigner[] {
  const sourceRepository = `https://github.com/${repository}`;
  return workflows.map((workflow) => ({
    issuer: GITHUB_ISSUER,
    identity: `${sourceRepository}/.github/workflows/${workflow}.yaml@refs/heads/main`,
    sourceRepository,
  }));
}

/** The workflows that Python's `kernels` 0.19 accepts by default. */
export const COMMUNITY_SIGNERS: readonly TrustedSigner[] = [
  ...githubWorkflows("huggingface/kernels-community", [
    "build",
    "build-mac",
    "build-windows",
    "sign-old-builds",
  ]),
  ...githubWorkflows("huggingface/kernels-community-rs", ["build"]),
];

/** Fulcio's certificate extension for the source repository; its value is a DER string. */
const SOURCE_REPOSITORY_OID = "1.3.6.1.4.1.57264.1.12";

export interface Verdict {
  /** `unsigned` means that the files match a digest that nobody has signed. */
  status: "verified" | "unsigned" | "no-digest" | "failed";
  /** The signer, or what failed. */
  detail?: string;
}

async function fetchTrustedRoot(): Promise<TrustedRoot> {
  const { getTrustedRoot } = await import("@sigstore/tuf");
  // The library keeps its cache in the home folder unless it is given another.
  if (homeFolder()) return getTrustedRoot();
  const cachePath = await mkdtemp(join(tmpdir(), "sigstore-"));
  return getTrustedRoot({ cachePath }).finally(() => rm(cachePath, { recursive: true, force: true }));
}

/** A verifier with the keys in a `trusted_root.json`, or else with the current ones of the public Sigstore. */
export async function loadVerifier(trustedRoot?: string): Promise<Verifier> {
  try {
    if (!trustedRoot && isOffline()) throw new Error("HF_HUB_OFFLINE is set");
    const root = trustedRoot
      ? TrustedRoot.fromJSON(JSON.parse(new TextDecoder().decode(await readFile(trustedRoot))))
      : await fetchTrustedRoot();
    return new Verifier(toTrustMaterial(root));
  } catch (cause) {
    if (trustedRoot)
      throw new KernelError("INVALID_FILE", `${trustedRoot} is not a trusted root: ${messageOf(cause)}`, {
        cause,
      });
    const message = `Sigstore's keys cannot be fetched (${messageOf(cause)}). Give a copy with --trusted-root.`;
    throw new KernelError("HUB_UNAVAILABLE", message, { cause });
  }
}

async function checkSigner({ identity }: Signer, accepted: readonly TrustedSigner[]): Promise<string> {
  const { subjectAlternativeName: name = "", extensions, oids } = identity ?? {};
  const signer = accepted.find((each) => each.identity === name && each.issuer === extensions?.issuer);
  if (!signer) {
    throw new Error(`it is by ${name} (${extensions?.issuer}), who is not an accepted signer`);
  }
  if (signer.sourceRepository) {
    const { ASN1Obj } = await import("@sigstore/core");
    const value = oids?.find(({ oid }) => oid?.id.join(".") === SOURCE_REPOSITORY_OID)?.value;
    const source = value && ASN1Obj.parseBuffer(Buffer.from(value)).value.toString();
    if (source !== signer.sourceRepository)
      throw new Error(`it is of a build from ${source}, not ${signer.sourceRepository}`);
  }
  return name;
}

/** `verifier` is called only for a variant that is signed. */
export async function verifyVariant(
  directory: string,
  accepted: readonly TrustedSigner[],
  verifier: () => Promise<Verifier>,
): Promise<Verdict> {
  const [metadataPath, signaturePath] = [join(directory, METADATA_FILE), join(directory, SIGNATURE_FILE)];
  if (!existsSync(metadataPath)) return { status: "no-digest" };
  // The file is read once, so it cannot change between the signature check and the parsing.
  const bytes = await readFile(metadataPath);
  let signer: string | undefined;
  if (existsSync(signaturePath)) {
    const keys = await verifier();
    try {
      const bundle = bundleFromJSON(JSON.parse(await readFile(signaturePath, "utf8")));
      // For a DSSE attestation the library verifies only the envelope and ignores `bytes`, so those are refused.
      if (bundle.content.$case !== "messageSignature") throw new Error("it is not over a file");
      signer = await checkSigner(keys.verify(toSignedEntity(bundle, bytes)), accepted);
    } catch (error) {
      return { status: "failed", detail: `The signature is refused: ${messageOf(error)}` };
    }
  }
  try {
    const { digest } = parseMetadata(bytes, metadataPath);
    if (!digest) return { status: "no-digest" };
    await checkDigest(directory, digest);
  } catch (error) {
    if (!hasCode(error, "INTEGRITY", "INVALID_FILE")) throw error;
    return { status: "failed", detail: error.message };
  }
  return signer ? { status: "verified", detail: signer } : { status: "unsigned" };
}
