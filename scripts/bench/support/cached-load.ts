import assert from "node:assert/strict";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { detectHost } from "../../../lib/loaders/detect-host.js";
import { addOneVariant } from "../../../test/support/add-one-variant.js";
import { LoopbackHub } from "../../../test/support/hub/server.js";
import { buildFixture } from "../../../test/support/native.js";
import { median, run } from "../harness.js";

const REPO = "kernels-community/add-one";

/** The milliseconds of a process's first `getKernel`, for add-one pinned and in the cache, once the GPU is open. */
export async function timeCachedLoad(): Promise<number> {
  const hub = await LoopbackHub.start();
  const cache = await mkdtemp(join(tmpdir(), "node-kernels-bench-"));
  try {
    const binary = await readFile(await buildFixture("test/fixtures/add_one/add_one.cu", { tvmFfi: true }));
    const commit = hub.publish(REPO, addOneVariant(detectHost(), binary));
    const program = `
      import { getKernel, Tensor } from "node-kernels";
      const x = Tensor.from([1]);
      const start = performance.now();
      const kernel = await getKernel("${REPO}", { revision: "${commit}" });
      const ms = performance.now() - start;
      console.log(JSON.stringify([ms, (await kernel.run(x).toArray())[0]]));`;
    const env = {
      ...process.env,
      HF_ENDPOINT: hub.url,
      KERNELS_CACHE: cache,
      HF_HUB_DISABLE_IMPLICIT_TOKEN: "1",
    };
    const load = async () => {
      const { stdout } = await run(process.execPath, ["--input-type=module", "--eval", program], { env });
      const [ms, result] = JSON.parse(stdout) as [number, number];
      assert.equal(result, 2);
      return ms;
    };
    await load();
    hub.takeRequests();
    const times: number[] = [];
    while (times.length < 7) times.push(await load());
    assert.deepEqual(hub.takeRequests(), []);
    return median(times);
  } finally {
    await Promise.all([hub.close(), rm(cache, { recursive: true })]);
  }
}
