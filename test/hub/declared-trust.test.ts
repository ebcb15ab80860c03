// `kernels.trust` in an application's package.json.
import { join } from "node:path";
import { beforeEach, expect, test } from "vitest";
import { CPU_HOST, CPU_VARIANT } from "../support/hub/fixtures.js";
import { scratchFolder, useHub, variantFiles } from "../support/hub/index.js";
import { projectRoot, runNode } from "../support/process.js";

/** Prints the outcome for each repo that is named on the command line. */
const PROGRAM = `
  import { resolveKernel } from ${JSON.stringify(join(projectRoot, "dist/hub/resolve.js"))};
  const outcome = (repo) => resolveKernel(repo, ${JSON.stringify(CPU_HOST)}).then(() => "loaded", ({ code }) => code);
  console.log((await Promise.all(process.argv.slice(2).map(outcome))).join(" "));`;

const trusting = (trust: unknown, more = {}) => JSON.stringify({ kernels: { trust, ...more } });
const app = (trust: unknown, files = {}) =>
  scratchFolder({ "package.json": trusting(trust), "src/main.mjs": PROGRAM, ...files });

async function run(folder: string, repos: string[], env = {}, cwd = projectRoot) {
  const { stdout, stderr } = await runNode([join(folder, "src/main.mjs"), ...repos], env, cwd);
  return stdout.trim() || stderr;
}

const OFFLINE = { HF_HUB_OFFLINE: "1" };
const REPOS = ["acme/one", "acme/two", "someone/one", "someone/two"];
let hub;
beforeEach(async () => {
  hub = await useHub();
  for (const repo of REPOS) hub.publish(repo, variantFiles(CPU_VARIANT));
});

test("covers a publisher or one repo, offline too, and grants nothing to other programs", async () => {
  const folder = await app(["acme", "someone/one"], { "src/package.json": '{ "type": "module" }' });
  expect(await run(folder, REPOS)).toBe("loaded loaded loaded UNTRUSTED");
  expect(await run(folder, ["acme/one", "someone/one"], OFFLINE)).toBe("loaded loaded");
  expect(await run(await app([]), ["acme/one"], OFFLINE)).toBe("UNTRUSTED");
});

test("is not taken from the working directory, nor from a dependency", async () => {
  const folder = await scratchFolder({
    "src/main.mjs": 'import "../node_modules/library/index.mjs";',
    "node_modules/library/index.mjs": PROGRAM,
    "node_modules/library/package.json": trusting(["acme"]),
  });
  expect(await run(folder, ["acme/one"], {}, await app(["acme"]))).toBe("UNTRUSTED");
});

test("does not pass to a repo's new owner, nor to where it redirects", async () => {
  hub.renamed.set("acme/sold", "someone/one");
  hub.publish("acme/moved", { "kernel-status.toml": 'kind = "redirect"\ndestination = "someone/two"' });
  const [old, both, repos] = [
    await app(["acme"]),
    await app(["acme", "someone"]),
    ["acme/sold", "acme/moved"],
  ];
  expect(await run(both, repos)).toBe("loaded loaded");
  for (const env of [{}, OFFLINE]) expect(await run(old, repos, env)).toBe("UNTRUSTED UNTRUSTED");
});

test("serves `lock` and `download`, and then a locked load with no request", async () => {
  const manifest = `\uFEFF${trusting(["acme"], { dependencies: { "acme/one": 1 } })}`;
  const folder = await app([], { "package.json": manifest });
  for (const command of [["lock"], ["download", "--backend", "cpu"]])
    expect(await runNode(["dist/cli/main.js", ...command, folder])).toMatchObject({ code: 0 });
  hub.takeRequests();
  expect([await run(folder, ["acme/one"]), hub.takeRequests()]).toEqual(["loaded", []]);
});

test.each([["acme"], [true], [["acme/*"]]])("refuses the malformed %j", async (trust) => {
  expect(await run(await app(trust), ["acme/one"])).toBe("INVALID_FILE");
});
