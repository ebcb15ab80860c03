/** Reads a checkpoint's `quantization_config`, and refuses a scheme whose values could not be kept exactly. */
import * as v from "valibot";
import { checkShape } from "../../base/document.js";
import { KernelError } from "../../base/errors.js";
import { describeModel } from "../families/index.js";
import { parametersOf } from "../spec/spec.js";
import { size } from "../families/config.js";
import type { WeightSource } from "../spec/weights.js";
import { awq, compressedIntegers, fp8, gptq } from "./packings.js";
import { PackedWeights, type Packing } from "./packed-weights.js";

/** Shows a checkpoint's packed tensors as plain `.weight` matrices. `raw` must give each tensor as it is stored. */
export type Scheme = (raw: WeightSource) => WeightSource;

const Section = v.nullish(v.looseObject({}));
const ConfigSchema = v.object({
  quantization_config: Section,
  /** compressed-tensors' earlier name for it. */
  compression_config: Section,
  text_config: v.nullish(v.object({ quantization_config: Section })),
  /** MLX's. */
  quantization: Section,
});

const oneOf = (...names: string[]) => v.pipe(v.string(), v.toLowerCase(), v.picklist(names));
const groupSize = v.nullish(
  v.pipe(
    v.number(),
    v.check(
      (columns) => columns === -1 || (columns > 0 && columns % 32 === 0),
      "Expected -1 or a multiple of 32",
    ),
  ),
);
const blockSize = v.nullish(v.strictTuple([size, v.pipe(size, v.multipleOf(32))]));

const Fp8Schema = v.object({ fmt: v.nullish(oneOf("e4m3")), weight_block_size: blockSize });

const AwqSchema = v.object({
  bits: v.nullish(v.literal(4)),
  group_size: groupSize,
  zero_point: v.nullish(v.literal(true)),
  version: v.nullish(oneOf("gemm")),
  format: v.nullish(oneOf("gemm")),
  backend: v.nullish(v.pipe(v.string(), v.notValue("llm-awq"))),
});

const GptqSchema = v.object({
  bits: v.picklist([4, 8]),
  group_size: groupSize,
  checkpoint_format: v.nullish(oneOf("gptq", "gptq_v2")),
  format: v.nullish(oneOf("gptq", "gptq_v2")),
  is_marlin_format: v.nullish(v.literal(false)),
  pack_dtype: v.nullish(oneOf("int32")),
  /** A low-rank correction, which lies in another file. */
  adapter: v.nullish(v.never()),
});

const compressedFormat = v.nullish(
  oneOf("pack-quantized", "float-quantized", "naive-quantized", "mixed-precision"),
);
const compressedWeights = {
  symmetric: v.nullish(v.boolean(), true),
  strategy: v.nullish(oneOf("tensor", "channel", "group", "block")),
  group_size: groupSize,
  block_structure: blockSize,
};
const CompressedSchema = v.object({
  format: compressedFormat,
  config_groups: v.record(
    v.string(),
    v.object({
      format: compressedFormat,
      weights: v.nullish(
        v.variant("type", [
          v.object({ ...compressedWeights, type: v.literal("int"), num_bits: v.picklist([4, 8]) }),
          v.object({
            ...compressedWeights,
            type: v.literal("float"),
            num_bits: v.literal(8),
            symmetric: v.nullish(v.literal(true)),
          }),
        ]),
      ),
    }),
  ),
  sparsity_config: v.nullish(v.object({ format: v.nullish(oneOf("dense")) })),
  transform_config: v.nullish(v.strictObject({}, "Rotated weights, as from SpinQuant or QuIP, cannot run")),
});

type Check = <Schema extends v.GenericSchema>(schema: Schema) => v.InferOutput<Schema>;

function compressedTensors(check: Check, source: string): Packing[] {
  const groups = Object.values(check(CompressedSchema).config_groups).flatMap(({ weights }) => weights ?? []);
  const integers = groups.filter(({ type }) => type === "int");
  // A packed matrix's shape does not show how many bits its codes have.
  if (new Set(integers.map(({ num_bits }) => num_bits)).size > 1)
    throw new KernelError(
      "UNSUPPORTED_MODEL",
      `${source} mixes 4-bit and 8-bit integers, which is not supported.`,
    );
  const block = groups.find(({ block_structure }) => block_structure)?.block_structure;
  const [first] = integers;
  const needsZeros = integers.every(({ symmetric }) => !symmetric);
  return [fp8(block), ...(first ? [compressedIntegers(first.num_bits, first.group_size, needsZeros)] : [])];
}

const METHODS = new Map<unknown, (check: Check, source: string) => Packing[]>([
  ["fp8", (check) => [fp8(check(Fp8Schema).weight_block_size)]],
  ["fbgemm_fp8", () => [fp8()]],
  ["awq", (check) => [awq(check(AwqSchema).group_size)]],
  [
    "gptq",
    (check) => {
      const { checkpoint_format, format, group_size } = check(GptqSchema);
      return [gptq(group_size, (checkpoint_format ?? format) !== "gptq_v2")];
    },
  ],
  ["compressed-tensors", compressedTensors],
]);

/** NVIDIA's Model Optimizer names an algorithm, in the config or in a file of its own. */
function methodOf({ quant_method, quant_algo }: Record<string, unknown>): unknown {
  const method = typeof quant_algo === "string" ? quant_algo : quant_method;
  return typeof method === "string" ? method.toLowerCase() : undefined;
}

/**
 * Takes the contents of config.json and of any hf_quant_config.json. Undefined for a model that is not quantised.
 * `source` names the model in errors.
 */
export function readScheme(config: unknown, hfQuantConfig: unknown, source: string): Scheme | undefined {
  const outer = checkShape(config, ConfigSchema, source, "INVALID_FILE");
  const beside = checkShape(hfQuantConfig, Section, `The hf_quant_config.json of ${source}`, "INVALID_FILE");
  const given =
    (outer.quantization && { quant_method: "mlx" }) ??
    outer.quantization_config ??
    outer.text_config?.quantization_config ??
    outer.compression_config ??
    (Object(beside?.quantization ?? beside) as Record<string, unknown>);
  // With no algorithm, Model Optimizer has quantised only the KV cache.
  if (Object.keys(given).length === 0 || given.quant_algo === null) return undefined;

  const method = methodOf(given) as string | undefined;
  const packingsOf = METHODS.get(method);
  if (!packingsOf) {
    throw new KernelError(
      "UNSUPPORTED_MODEL",
      `${source} is quantised with ${method ? `"${method}"` : "an unnamed scheme"}, but node-kernels runs only ` +
        `${[...METHODS.keys()].join(", ")} and GGUF. Use one of those, or the model that it was made from.`,
    );
  }
  const subject = `The ${method} quantisation of ${source}`;
  const packings = packingsOf((schema) => checkShape(given, schema, subject, "UNSUPPORTED_MODEL"), subject);
  return (raw) => {
    const wanted = new Set(Array.from(parametersOf(describeModel(config, source)), ({ name }) => name));
    return new PackedWeights(raw, packings, wanted);
  };
}
