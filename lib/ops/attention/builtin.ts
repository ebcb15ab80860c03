import type { Builtin } from "../../kernel/builtin.js";
import type { Kernel } from "../../kernel/kernel.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { attention as run, type RunAttention } from "./attention.js";
import type { AttentionOptions } from "./options.js";
import { selectBlocksOver, type RunSelectBlocks, type SelectBlocksOptions } from "./select-blocks.js";
import { signatures } from "./signatures.js";

interface Ops {
  attention: {
    (out: Tensor, q: Tensor, k: Tensor, v: Tensor, options?: AttentionOptions & { logSumExp?: Tensor }): void;
    run: RunAttention;
  };
  select_blocks: { (out: Tensor, scores: Tensor, options?: SelectBlocksOptions): void; run: RunSelectBlocks };
}

export type Attention = Kernel<Ops, RunAttention>;

function wrap(kernel: Kernel): Attention {
  const select = selectBlocksOver(kernel.ops.select_blocks!);
  const ops: Ops = {
    attention: Object.assign(
      (out: Tensor, q: Tensor, k: Tensor, v: Tensor, options?: object) =>
        void run(q, k, v, { ...options, out }),
      { run },
    ),
    select_blocks: Object.assign(
      (out: Tensor, scores: Tensor, options?: object) => void select(scores, { ...options, out }),
      { run: select },
    ),
  };
  return { ...kernel, ops, run };
}

export default { signatures, runsOnCpu: true, wrap } satisfies Builtin;
