import { createOp, type Op } from "../../kernel/op.js";
import type { Parameter } from "../../kernel/signature.js";
import { native } from "../../runtime/native/binding.js";

/**
 * Makes a function of binding/abi/builtin callable through the one call path, which checks the arguments against
 * `parameters`, copies inputs that an output would overwrite, and launches. Errors name the op as `label`.
 * The addon is not loaded until the first call.
 */
export function builtinOp(nativeName: string, parameters: readonly Parameter[], label = nativeName): Op {
  return createOp(label, { bind: () => native().builtins[nativeName]! }, { parameters });
}
