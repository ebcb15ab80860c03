import { afterEach, expect, test, vi } from "vitest";
import { openEngine } from "../../lib/llm/engine/open-engine.js";
import { findModel, withWeights } from "../../lib/llm/find-model.js";
import * as tensorMemory from "../../lib/runtime/tensor/memory.js";
import { folderOfShape } from "../../scripts/bench/support/model-folders.js";
import { describeGpu } from "../support/gpu.js";
import { failure } from "./models.js";

describeGpu("a model's memory", () => {
  afterEach(() => vi.restoreAllMocks());

  test("gives up what only adds speed before the model is refused", async () => {
    const found = await findModel(
      await folderOfShape("Qwen3.5-0.8B"),
      { maxContext: 512 },
      async () => undefined,
    );
    await withWeights(found, async (weights) => {
      const open = async (freeBytes: number) => {
        vi.spyOn(tensorMemory, "availableMemory").mockReturnValue(freeBytes);
        const before = tensorMemory.memoryStats().liveBytes;
        const { executor } = await openEngine(found.spec, weights, "cuda:0", 1, () => undefined);
        expect(tensorMemory.memoryStats().liveBytes - before).toBeLessThan(freeBytes);
        const isRoomy = executor.workspace.memory.numel > 150e6;
        executor.dispose();
        return { predicts: executor.solo.predicts === executor.solo.verifies, isRoomy };
      };
      expect(await open(3e9)).toEqual({ predicts: true, isRoomy: true });
      expect(await open(1.85e9)).toEqual({ predicts: true, isRoomy: false });
      expect(await open(1.66e9)).toMatchObject({ isRoomy: false });
      await expect(open(1.5e9)).rejects.toMatchObject(failure("OUT_OF_MEMORY", /needs 1,[56]\d\d MB/));
    });
  });
});
