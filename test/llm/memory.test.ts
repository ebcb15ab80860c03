import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { getKernel } from "node-kernels";
import { afterEach, expect, test, vi } from "vitest";
import { readConfig } from "../../lib/llm/checkpoint/config.js";
import { layOut } from "../../lib/llm/engine/layout.js";
import { planMemory } from "../../lib/llm/engine/memory.js";
import * as tensorMemory from "../../lib/runtime/tensor/memory.js";
import { qwen35 } from "../../scripts/bench/support/model-shapes.js";
import { describeGpu } from "../support/gpu.js";
import { failure, useFolders } from "./models.js";

describeGpu("a model's memory", () => {
  const folder = useFolders();
  afterEach(() => vi.restoreAllMocks());

  test("gives up what only adds speed before the model is refused", async () => {
    const path = folder();
    writeFileSync(join(path, "config.json"), JSON.stringify(qwen35()));
    const { spec } = await readConfig(path, 512);
    const layouts = [layOut(spec, true), layOut(spec)];
    const { ops } = await getKernel("builtin:megakernel");
    const plan = (freeBytes: number, canVerify = true) => {
      vi.spyOn(tensorMemory, "availableMemory").mockReturnValue(freeBytes);
      const { layout, workspaceBytes } = planMemory(
        { ...ops, llm_can_verify: () => canVerify },
        layouts,
        "cuda:0",
      );
      return { predicts: layout === layouts[0], isRoomy: workspaceBytes > 150e6 };
    };
    expect(plan(3e9)).toEqual({ predicts: true, isRoomy: true });
    expect(plan(3e9, false)).toEqual({ predicts: false, isRoomy: true });
    expect(plan(1.85e9)).toEqual({ predicts: true, isRoomy: false });
    expect(plan(1.62e9)).toEqual({ predicts: false, isRoomy: false });
    expect(() => plan(1.5e9)).toThrow(expect.objectContaining(failure("OUT_OF_MEMORY", /needs 1,5\d\d MB/)));
  });
});
