// A private Sigstore in memory: a certificate authority and two logs, made with the library's own test parts.
import { createHash, generateKeyPairSync, sign } from "node:crypto";
import { initializeCA, initializeCTLog, initializeTLog } from "@sigstore/mock";
import { GITHUB_ISSUER } from "../../lib/hub/signature.js";

export const COMMUNITY = "https://github.com/huggingface/kernels-community";
const WORKFLOW = `${COMMUNITY}/.github/workflows/build.yaml@refs/heads/main`;
const LOG_URL = "https://log.invalid";

const keyPair = () => generateKeyPairSync("ec", { namedCurve: "prime256v1" });
const sha256 = (bytes: string | Uint8Array) => createHash("sha256").update(bytes).digest();
const base64 = (bytes: unknown, encoding?: "hex") =>
  Buffer.from(bytes as string, encoding).toString("base64");

export async function createSigstore() {
  const ctLog = await initializeCTLog(keyPair());
  const [ca, log] = await Promise.all([initializeCA(keyPair(), ctLog), initializeTLog(LOG_URL, keyPair())]);
  const validFor = { start: "2020-01-01T00:00:00Z" };
  const describeLog = ({ publicKey }: { publicKey: Buffer }) => ({
    baseUrl: LOG_URL,
    hashAlgorithm: "SHA2_256",
    publicKey: { rawBytes: base64(publicKey), keyDetails: "PKIX_ECDSA_P256_SHA_256", validFor },
    logId: { keyId: base64(sha256(publicKey)) },
  });
  const trustedRoot = JSON.stringify({
    certificateAuthorities: [
      { certChain: { certificates: [{ rawBytes: base64(ca.rootCertificate) }] }, validFor },
    ],
    tlogs: [describeLog(log)],
    ctlogs: [describeLog(ctLog)],
  });

  /** The bundle that `cosign sign-blob` would write in a GitHub workflow. */
  async function signBlob(
    text: string,
    { identity = WORKFLOW, issuer = GITHUB_ISSUER, source = COMMUNITY } = {},
  ) {
    const { publicKey, privateKey } = keyPair();
    const extensions = [
      { oid: "1.3.6.1.4.1.57264.1.8", value: issuer },
      { oid: "1.3.6.1.4.1.57264.1.12", value: source },
    ];
    const spki = publicKey.export({ type: "spki", format: "der" });
    const rawBytes = base64(
      await ca.issueCertificate({ publicKey: spki, subjectAltName: identity, extensions }),
    );
    const signature = base64(sign("sha256", Buffer.from(text), privateKey));
    const spec = {
      data: { hash: { algorithm: "sha256", value: sha256(text).toString("hex") } },
      signature: { content: signature, publicKey: { content: rawBytes } },
    };
    const [entry] = Object.values(await log.log({ apiVersion: "0.0.1", kind: "hashedrekord", spec }));
    const { inclusionProof: proof, signedEntryTimestamp } = entry!.verification!;
    const logEntry = {
      logIndex: entry!.logIndex,
      logId: { keyId: base64(entry!.logID, "hex") },
      kindVersion: { kind: "hashedrekord", version: "0.0.1" },
      integratedTime: entry!.integratedTime,
      inclusionPromise: { signedEntryTimestamp },
      inclusionProof: {
        ...proof,
        rootHash: base64(proof!.rootHash, "hex"),
        checkpoint: { envelope: proof!.checkpoint },
      },
      canonicalizedBody: entry!.body,
    };
    return JSON.stringify({
      mediaType: "application/vnd.dev.sigstore.bundle.v0.3+json",
      verificationMaterial: { certificate: { rawBytes }, tlogEntries: [logEntry] },
      messageSignature: { messageDigest: { algorithm: "SHA2_256", digest: base64(sha256(text)) }, signature },
    });
  }
  return { trustedRoot, signBlob };
}
