/** Signatures for the Hub's well-known torch kernels, whose schemas say nothing of shapes. */
import type { Library, NativeOp } from "../../../kernel/library.js";
import { areUnnamed } from "../../../kernel/op.js";
import type { Parameter, RuledSignature } from "../../../kernel/signature.js";
import type { KnownKernel, KnownOp } from "./vocabulary.js";

/**
 * By name in `kernels-community`. A table is loaded only with its kernel. After a change,
 * `npx vitest run test/torch/types.test.ts -u` rewrites `types.ts`.
 */
export const KNOWN_KERNELS = new Map<string, () => Promise<KnownKernel>>([
  ["activation", async () => (await import("./elementwise.js")).activation],
  ["causal-conv1d", async () => (await import("./state-space.js")).causalConv1d],
  ["cv-utils", async () => (await import("./vision.js")).cvUtils],
  ["deformable-detr", async () => (await import("./vision.js")).deformableDetr],
  ["flash-attn2", async () => (await import("./flash-attention.js")).flashAttention2],
  ["flash-attn3", async () => (await import("./flash-attention.js")).flashAttention3],
  ["flash-mla", async () => (await import("./flash-mla.js")).flashMla],
  ["layer-norm", async () => (await import("./normalization.js")).layerNorm],
  ["mamba-ssm", async () => (await import("./state-space.js")).mambaSsm],
  ["megablocks", async () => (await import("./experts.js")).megablocks],
  ["mra", async () => (await import("./approximate-attention.js")).mra],
  ["nvfp4-gemm", async () => (await import("./nvfp4.js")).nvfp4Gemm],
  ["paged-attention", async () => (await import("./paged-attention.js")).pagedAttention],
  ["punica-sgmv", async () => (await import("./punica.js")).punicaSgmv],
  ["quantization-eetq", async () => (await import("./eetq.js")).eetq],
  ["relu", async () => (await import("./elementwise.js")).relu],
  ["rotary", async () => (await import("./elementwise.js")).rotary],
  ["rwkv", async () => (await import("./rwkv.js")).rwkv],
  ["sgl-flash-attn3", async () => (await import("./flash-attention.js")).sglFlashAttention3],
  ["tinygrad-rms", async () => (await import("./normalization.js")).tinygradRms],
  ["vllm-flash-attn3", async () => (await import("./flash-attention.js")).vllmFlashAttention3],
  ["vllm-moe", async () => (await import("./experts.js")).vllmMoe],
  ["yoso", async () => (await import("./approximate-attention.js")).yoso],
]);

const isRequired = ({ optional, default: fallback }: Parameter) => !optional && fallback === undefined;

/**
 * How an op differs from the one in the table, in words. Another release of a kernel may have more or fewer
 * options, which is no difference.
 */
function findChange(
  known: KnownOp,
  declared: readonly Parameter[],
  { returns }: NativeOp,
): string | undefined {
  for (const parameter of known.parameters) {
    const { name, type } = parameter;
    const actual = declared.find((each) => each.name === name);
    if (!actual && isRequired(parameter)) return `it no longer takes "${name}"`;
    if (actual && (actual.type !== type || actual.list)) return `"${name}" has another type`;
  }
  const needed = declared
    .filter(({ type, optional }) => type === "tensor" && !optional)
    .map(({ name }) => name);
  const places = needed.map((name) => known.parameters.findIndex((each) => each.name === name));
  if (places.includes(-1)) return `it now needs the tensor "${needed[places.indexOf(-1)]}"`;
  if (places.some((place, i) => place < (places[i - 1] ?? 0))) return "its tensors are in another order";
  if (known.returns && returns?.length === 0) return "it no longer returns its results";
}

/** The table's signature, cut down to the options that the binary has; or, as text, why it does not fit. */
function fit(known: KnownOp, op: NativeOp, own: readonly Parameter[]): RuledSignature | string {
  const { parameters, result, rules } = known;
  const unnamed = areUnnamed(own);
  if (unnamed && own.length !== parameters.length)
    return `it takes ${own.length} arguments, not ${parameters.length}`;
  const declared = unnamed ? own.map((each, index) => ({ ...each, name: parameters[index]!.name })) : own;
  const fitted = parameters.flatMap((parameter) => {
    const actual = declared.find(({ name }) => name === parameter.name);
    return actual ? { ...parameter, optional: actual.optional } : [];
  });
  return findChange(known, declared, op) ?? { parameters: fitted, result, rules };
}

/** The library of a binary's ops, with what is known about those of `repo`. */
export async function withKnownSignatures(
  repo: string,
  declared: ReadonlyMap<string, NativeOp>,
): Promise<Library> {
  const known = await KNOWN_KERNELS.get(/^kernels-community\/(.*)/.exec(repo.toLowerCase())?.[1] ?? "")?.();
  if (!known) return { ops: declared };
  const ops = new Map(declared);
  const signatures: Record<string, RuledSignature> = {};
  for (const [name, knownOp] of Object.entries(known.ops)) {
    const op = declared.get(name);
    if (!op?.parameters) continue;
    const fitted = fit(knownOp, op, op.parameters);
    if (typeof fitted === "string") ops.set(name, { ...op, change: fitted });
    else signatures[name] = fitted;
  }
  const composites = new Map(Object.entries(known.composites ?? {}));
  return { ops, composites, signatures: { main: known.main, ops: signatures } };
}
