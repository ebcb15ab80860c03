import { join } from "node:path";
import { expect, test } from "vitest";
import { COMMUNITY_SIGNERS, loadVerifier, verifyVariant } from "../../lib/hub/signature.js";
import { CPU_VARIANT } from "../support/hub/fixtures.js";
import { scratchFolder, useHub, variantFiles } from "../support/hub/index.js";
import type { Files } from "../support/hub/store.js";
import { fails, goOffline } from "./helpers.js";
import { COMMUNITY, createSigstore } from "./sigstore.js";

const sigstore = await createSigstore();
const files = variantFiles(CPU_VARIANT);
const metadata = files[`build/${CPU_VARIANT}/metadata.json`] as string;
const signed = async (signer = {}, by = sigstore) => ({
  "metadata.json.sigstore": await by.signBlob(metadata, signer),
});

async function verify(changes: Files) {
  const changed = Object.entries(changes).map(([path, content]) => [`build/${CPU_VARIANT}/${path}`, content]);
  const folder = await scratchFolder({
    ...files,
    ...Object.fromEntries(changed),
    "root.json": sigstore.trustedRoot,
  });
  return verifyVariant(join(folder, "build", CPU_VARIANT), COMMUNITY_SIGNERS, () =>
    loadVerifier(join(folder, "root.json")),
  );
}

test("a build that the community's workflow signed is verified", async () => {
  expect(await verify(await signed())).toEqual({
    status: "verified",
    detail: expect.stringContaining("build.yaml"),
  });
});

const RUST = {
  identity: `${COMMUNITY}-rs/.github/workflows/build.yaml@refs/heads/main`,
  source: `${COMMUNITY}-rs`,
};

test("so is one from the workflow of the community's Rust kernels", async () => {
  expect(await verify(await signed(RUST))).toEqual({ status: "verified", detail: RUST.identity });
});

test("an unsigned build and one with no digest are told apart", async () => {
  expect(await verify({})).toEqual({ status: "unsigned" });
  expect(await verify({ "metadata.json": metadata.replace("digest", "other") })).toEqual({
    status: "no-digest",
  });
});

test.each<[string, () => Promise<Files>, RegExp]>([
  ["a changed binary", async () => ({ ...(await signed()), "_demo.so": "x" }), /_demo\.so has changed/],
  ["an added file", async () => ({ ...(await signed()), "more.py": "" }), /more\.py is not part/],
  [
    "changed metadata",
    async () => ({ ...(await signed()), "metadata.json": `${metadata} ` }),
    /signature is refused/,
  ],
  [
    "another branch",
    () => signed({ identity: `${COMMUNITY}/.github/workflows/build.yaml@refs/heads/main2` }),
    /accepted signer/,
  ],
  ["another issuer", () => signed({ issuer: "https://issuer.invalid" }), /accepted signer/],
  ["another repository's run", () => signed({ source: `${COMMUNITY}-fork` }), /a build from .*-fork/],
  [
    "one accepted repository running another's workflow",
    () => signed({ ...RUST, source: COMMUNITY }),
    /a build from/,
  ],
  ["another authority", async () => signed({}, await createSigstore()), /signature is refused/],
  ["a bundle that is none", async () => ({ "metadata.json.sigstore": "{}" }), /signature is refused/],
])("%s fails", async (_, changes, detail) => {
  expect(await verify(await changes())).toEqual({ status: "failed", detail: expect.stringMatching(detail) });
});

test("keys that cannot be had are an error, not a verdict", async () => {
  await useHub();
  goOffline();
  await fails(loadVerifier(), "HUB_UNAVAILABLE", /--trusted-root/);
  await fails(loadVerifier(join(await scratchFolder(), "none.json")), "INVALID_FILE");
});
