/** Signatures for the Hub's well-known torch kernels, whose schemas say nothing of shapes. */
import type { NativeOp } from "../../../kernel/library.js";
import type { Parameter, Signature, Signatures } from "../../../kernel/signature.js";
import { activation, relu, rotary } from "./elementwise.js";
import { flashAttention2, flashAttention3, vllmFlashAttention3 } from "./flash-attention.js";
import { layerNorm, tinygradRms } from "./normalization.js";
import { pagedAttention } from "./paged-attention.js";
import type { KnownKernel, KnownOp } from "./vocabulary.js";

/** By repo. After a change, `npx vitest run -u test/torch/types.test.ts` rewrites `types.ts`. */
export const KNOWN_KERNELS: ReadonlyMap<string, KnownKernel> = new Map([
  ["kernels-community/activation", activation],
  ["kernels-community/flash-attn2", flashAttention2],
  ["kernels-community/flash-attn3", flashAttention3],
  ["kernels-community/layer-norm", layerNorm],
  ["kernels-community/paged-attention", pagedAttention],
  ["kernels-community/relu", relu],
  ["kernels-community/rotary", rotary],
  ["kernels-community/tinygrad-rms", tinygradRms],
  ["kernels-community/vllm-flash-attn3", vllmFlashAttention3],
]);

/** Another release of a kernel may have more or fewer options. Any other difference makes it an unknown op. */
function fit({ parameters, result }: KnownOp, declared: readonly Parameter[]): Signature | undefined {
  const fitted: Parameter[] = [];
  for (const parameter of parameters) {
    const actual = declared.find(({ name }) => name === parameter.name);
    if (
      actual
        ? actual.type !== parameter.type || actual.list
        : !parameter.optional && parameter.default === undefined
    ) {
      return undefined;
    }
    if (actual) fitted.push({ ...parameter, optional: actual.optional });
  }
  const isNew = ({ name }: Parameter) => !parameters.some((parameter) => parameter.name === name);
  const needsMore = declared.some((each) => each.type === "tensor" && !each.optional && isNew(each));
  return needsMore ? undefined : { parameters: fitted, result };
}

/** The signatures that fit the ops which a binary of `repo` really declares. */
export function knownSignatures(repo: string, ops: ReadonlyMap<string, NativeOp>): Signatures | undefined {
  const known = KNOWN_KERNELS.get(repo.toLowerCase());
  if (!known) return undefined;
  const fitting = Object.entries(known.ops).flatMap(([name, op]) => {
    const declared = ops.get(name)?.parameters;
    const signature = declared && fit(op, declared);
    return signature ? [[name, signature] as const] : [];
  });
  return { main: known.main, ops: Object.fromEntries(fitting) };
}
