// Downloads about 700 MB into the Hub cache. With HF_HUB_OFFLINE=1 these are skipped.
import { loadEmbedder } from "node-kernels/llm";
import { assertClose } from "node-kernels/testing";
import { expect, test } from "vitest";
import { isOffline } from "../../lib/hub/settings.js";
import { describeEachDevice } from "../support/gpu.js";
import { decodeVectors, expected, withTexts } from "./references.js";

describeEachDevice("a real embedding model", (device) => {
  test.skipIf(isOffline()).for(expected.real)(
    "$repo gives the ids and vectors that Python does",
    { timeout: 600_000 },
    async ({ repo, maxLength, ids, vectors }) => {
      using model = await loadEmbedder(repo, { device });
      expect([model.dimension, model.maxLength]).toEqual([384, maxLength]);
      const found = expected.awkwardTexts.map((text) => model.tokenize(text).join(" "));
      expect(withTexts(found)).toEqual(withTexts(ids));

      const wanted = decodeVectors(vectors);
      const largest = Math.max(...wanted.flatMap((vector) => [...vector].map(Math.abs)));
      const atol = largest * (device === "cpu" ? 2e-5 : 1e-2);
      await assertClose(await model.embed(expected.texts), wanted, { atol, rtol: 0 });
    },
  );
});
