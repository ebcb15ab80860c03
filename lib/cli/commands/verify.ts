import { join } from "node:path";
import type { Command } from "commander";
import { KernelError } from "../../base/errors.js";
import { reportingErrors } from "../../hub/failures.js";
import type { Verdict } from "../../hub/signature.js";
import type { ResolveOptions } from "../../hub/types.js";
import {
  addHostOptions,
  addSelectorOptions,
  type HostFlags,
  hostOf,
  isFolderArgument,
  parseWholeNumber,
} from "../common/hub-options.js";
import { type OutputFlags, printResult, table, withTransferProgress } from "../common/output.js";

interface Flags extends OutputFlags, HostFlags, ResolveOptions {
  allVariants?: boolean;
  filterUnsigned?: boolean;
  filterNoDigest?: boolean;
  certificateIdentity?: string;
  certificateOidcIssuer?: string;
  trustedRoot?: string;
}

const EXPLANATIONS: Record<Verdict["status"], string> = {
  verified: "signed by",
  unsigned: "matches its digest, but is not signed (--filter-unsigned accepts that)",
  "no-digest": "has no digest to check (--filter-no-digest accepts that)",
  failed: "FAILED:",
};

async function variantsToVerify(
  source: string,
  flags: Flags,
): Promise<{ variant: string; directory: string }[]> {
  if (isFolderArgument(source, flags)) {
    const { findVariants } = await import("../../hub/variants/folder.js");
    const { directory, names } = await findVariants(source);
    return names.map((variant) => ({ variant, directory: join(directory, variant) }));
  }
  const { prefetchKernel } = await import("../../hub/prefetch.js");
  const selection = flags.allVariants ? "all" : await hostOf(flags);
  // Verifying runs none of the kernel's code, so the publisher need not be trusted yet.
  return withTransferProgress((onProgress) =>
    prefetchKernel(source, selection, { ...flags, trustRemoteCode: true, onProgress }),
  );
}

async function verify(source: string, version: number | undefined, flags: Flags): Promise<void> {
  const { COMMUNITY_SIGNERS, GITHUB_ISSUER, loadVerifier, verifyVariant } =
    await import("../../hub/signature.js");
  const { certificateIdentity: identity, certificateOidcIssuer: issuer } = flags;
  if (issuer && !identity)
    throw new KernelError("INVALID_ARGUMENT", "--certificate-oidc-issuer needs --certificate-identity.");
  const signers = identity ? [{ issuer: issuer ?? GITHUB_ISSUER, identity }] : COMMUNITY_SIGNERS;
  let verifier: ReturnType<typeof loadVerifier> | undefined;

  const results = [];
  for (const { variant, directory } of await variantsToVerify(source, {
    ...flags,
    version: version ?? flags.version,
  })) {
    const check = () =>
      verifyVariant(directory, signers, () => (verifier ??= loadVerifier(flags.trustedRoot)));
    results.push({ variant, directory, ...(await reportingErrors(check)) });
  }
  printResult(
    flags,
    results,
    table(results.map(({ variant, status, detail = "" }) => [variant, `${EXPLANATIONS[status]} ${detail}`])),
  );
  const passes = {
    verified: true,
    unsigned: flags.filterUnsigned,
    "no-digest": flags.filterNoDigest,
    failed: false,
  };
  if (!results.every(({ status }) => passes[status])) process.exitCode = 1;
}

export default (command: Command) =>
  addHostOptions(addSelectorOptions(command))
    .description("check a kernel's files against its digest, and its Sigstore signature")
    .argument("<repo-or-folder>", "the kernel, as owner/name or a local build")
    .argument("[version]", "the same as --version", parseWholeNumber)
    .option("--all-variants", "check every variant of a repo, not only the one that fits")
    .option("--filter-unsigned", "accept variants that match their digest but are not signed")
    .option("--filter-no-digest", "accept variants that have no digest")
    .option("--certificate-identity <name>", "the signer to expect (default: kernels-community's workflows)")
    .option("--certificate-oidc-issuer <url>", "who vouches for that signer (default: GitHub Actions)")
    .option("--trusted-root <file>", "Sigstore's keys as a trusted_root.json, instead of fetching them")
    .action(verify);
