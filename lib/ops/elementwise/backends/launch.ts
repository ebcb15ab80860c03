import type { Callable } from "../../../runtime/native/binding.js";

/** How a back end runs a formula on one walk. The frame holds the tensors, then the numbers, then `integers`. */
export interface Launch {
  readonly call: Callable;
  /** What the frame says of each tensor's layout, in the form of `Layout.encoded`. The output comes first. */
  readonly layouts: readonly { readonly encoded: readonly number[] }[];
  readonly integers: readonly number[];
}
