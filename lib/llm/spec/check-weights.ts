/** Checks that a spec and a weight source describe the same model. */
import { KernelError } from "../../base/errors.js";
import { QUANTIZED_FORMATS } from "../../ops/quantized/matrix.js";
import { formatShape, sameShape } from "../../runtime/tensor/layout.js";
import { LM_HEAD, parametersOf, requiredParameters, type ModelSpec, type Parameter } from "./spec.js";
import type { WeightSource } from "./weights.js";

const SOURCE_DTYPES = ["bfloat16", "float16", "float32"];
/** The language model's modules. A checkpoint may have others beside them, such as a vision tower or a value head. */
const OWN_TENSOR = /^(embed_tokens|layers|norm|lm_head)\./;
/** Older checkpoints store RoPE's frequencies, which follow from the config. */
const DERIVED_TENSOR = /\.rotary_emb\.\w+$/;

function faultOf(
  { location, tensors }: WeightSource,
  { role, name, shape }: Parameter,
): KernelError | undefined {
  const stored = tensors.get(name);
  const subject = `The checkpoint in ${location}`;
  if (!stored)
    return new KernelError("INVALID_FILE", `${subject} has no tensor "${name}", which its config calls for.`);
  const formats: readonly string[] =
    role === "matrix" ? [...SOURCE_DTYPES, ...QUANTIZED_FORMATS] : SOURCE_DTYPES;
  if (!formats.includes(stored.format)) {
    return new KernelError(
      "UNSUPPORTED_MODEL",
      `${subject} has "${name}" as ${stored.format}, and its config does not say how that is quantised. ` +
        `Plain weights must be ${SOURCE_DTYPES.join(", ")}.`,
    );
  }
  if (sameShape(stored.shape, shape)) return undefined;
  return new KernelError(
    "INVALID_FILE",
    `${subject} has "${name}" with shape ${formatShape(stored.shape)}, but its config calls for ${formatShape(shape)}.`,
  );
}

/** Whether the source has all the tensors of an optional part, such as an MTP head. */
export const hasWhole = (source: WeightSource, part: object): boolean =>
  [...parametersOf(part)].every((parameter) => !faultOf(source, parameter));

/**
 * Throws unless the source has every tensor that the model reads, and no other that could change the result. Gives the
 * spec as the source settles it: with a stored LM head even if the config ties it.
 */
export function checkWeights(declared: ModelSpec, source: WeightSource): ModelSpec {
  const spec = source.tensors.has(LM_HEAD)
    ? { ...declared, head: { ...declared.embedding, name: LM_HEAD } }
    : declared;
  checkTensors(spec, spec.family, source, (name) => OWN_TENSOR.test(name));
  return spec;
}

/** Throws unless the source has all the tensors of `part`, and no other that `matters`. */
export function checkTensors(
  part: object,
  family: string,
  source: WeightSource,
  matters: (name: string) => boolean,
): void {
  const unread = new Set(source.tensors.keys());
  for (const parameter of requiredParameters(part)) {
    const fault = faultOf(source, parameter);
    if (fault) throw fault;
    unread.delete(parameter.name);
  }
  const ignored = [...unread].find((name) => matters(name) && !DERIVED_TENSOR.test(name));
  if (ignored === undefined) return;
  throw new KernelError(
    "UNSUPPORTED_MODEL",
    `The checkpoint in ${source.location} has a tensor "${ignored}", for which its ${family} config has no place. ` +
      "Running without it would give wrong results, so correct the config or remove the tensor.",
  );
}
