import type { Tensor } from "node-kernels";
import type { ValuesAndIndices } from "node-kernels/ops";
import { expect } from "vitest";
import { emptyView, VIEWS, type Random } from "./inputs.js";

type Result = Tensor | ValuesAndIndices;

/** Makes an op write into a view that is given as `out`, for a third of the cases. */
export function sometimesWithOut(random: Random) {
  const view = random.next() < 1 / 3 ? random.pick(VIEWS) : undefined;
  const like = ({ shape, dtype, device }: Tensor) => emptyView(shape, dtype, device, view);
  return (call: (options: { out?: Result }) => Result): Tensor | Tensor[] => {
    const first = call({});
    if ("indices" in first) {
      const out = view ? { values: like(first.values), indices: like(first.indices) } : first;
      if (view) expect(call({ out }).values).toBe(out.values);
      return [out.values, out.indices];
    }
    if (!view) return first;
    const out = like(first);
    expect(call({ out })).toBe(out);
    return out;
  };
}
