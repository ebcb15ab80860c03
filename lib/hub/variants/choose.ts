import { KernelError } from "../../base/errors.js";
import { byPreference, refuseByMetadata, refuseByName } from "./compatibility.js";
import { describeHost, type Host } from "./host.js";
import type { KernelMetadata } from "./metadata.js";
import { type BinaryVariant, parseVariantName } from "./name.js";

/** The variants of one build, wherever they are kept. */
export interface VariantSet {
  readonly names: readonly string[];
  /** An `INVALID_FILE` or `NOT_CACHED` error refuses this variant alone. */
  metadata(name: string): Promise<KernelMetadata>;
}

export interface VariantDecision {
  name: string;
  accepted: boolean;
  /** Why it was refused. */
  reason?: string;
}

export interface Choice {
  variant: BinaryVariant;
  metadata: KernelMetadata;
}

interface Refusal {
  name: string;
  reason: string;
  notCached?: boolean;
}

/** Judges the variants best first, reading the metadata only of those that get so far. */
async function* judge(set: VariantSet, host: Host): AsyncGenerator<Choice | Refusal> {
  const candidates: BinaryVariant[] = [];
  const nearMisses: Refusal[] = [];
  const others: Refusal[] = [];
  for (const name of set.names.toSorted()) {
    const variant = parseVariantName(name);
    const reason = variant ? refuseByName(variant, host) : "not a kind of variant that this release knows";
    if (!reason) candidates.push(variant as BinaryVariant);
    else (name.endsWith(`${host.cpu}-${host.os}`) ? nearMisses : others).push({ name, reason });
  }
  for (const variant of candidates.sort(byPreference(host))) yield await judgeMetadata(set, variant, host);
  yield* [...nearMisses, ...others];
}

async function judgeMetadata(set: VariantSet, variant: BinaryVariant, host: Host): Promise<Choice | Refusal> {
  const { name } = variant;
  try {
    const metadata = await set.metadata(name);
    const reason = refuseByMetadata(variant, metadata, host);
    return reason ? { name, reason } : { variant, metadata };
  } catch (error) {
    if (!(error instanceof KernelError)) throw error;
    if (error.code === "NOT_CACHED") return { name, reason: "not in the cache", notCached: true };
    if (error.code === "INVALID_FILE") return { name, reason: error.message };
    throw error;
  }
}

/** Every variant with its verdict, best first. */
export async function decideVariants(set: VariantSet, host: Host): Promise<VariantDecision[]> {
  const decisions: VariantDecision[] = [];
  for await (const verdict of judge(set, host)) {
    decisions.push(
      "reason" in verdict
        ? { name: verdict.name, accepted: false, reason: verdict.reason }
        : { name: verdict.variant.name, accepted: true },
    );
  }
  return decisions.sort((a, b) => Number(b.accepted) - Number(a.accepted));
}

/** The best variant for `host`. With none, the error lists each with its reason; `source` names the set. */
export async function chooseVariant(set: VariantSet, host: Host, source: string): Promise<Choice> {
  const refusals: Refusal[] = [];
  for await (const verdict of judge(set, host)) {
    if (!("reason" in verdict)) return verdict;
    refusals.push(verdict);
  }
  const lines = refusals.map(({ name, reason }) => `\n  ${name}: ${reason}`).join("");
  throw new KernelError(
    refusals.some((refusal) => refusal.notCached) ? "NOT_CACHED" : "NO_VARIANT",
    `${source} has no build for this machine (${describeHost(host)}):${lines || " it holds no variants."}`,
  );
}
