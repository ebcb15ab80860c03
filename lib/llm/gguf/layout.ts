/** Where each tensor of a `transformers` checkpoint lies in a GGUF file, and how to undo what the converter did to it. */
import { formatShape } from "../../runtime/tensor/layout.js";
import { OUTER_NAMES, PREDICTOR_NAMES, type Architecture, type Names } from "./architectures.js";
import type { Config } from "./config.js";
import type { Metadata } from "./metadata.js";
import { ROPE_TENSORS } from "./rope.js";
import { isQuantized, type StoredTensor } from "./stored.js";

/** From `start` on, each group of rows or columns is a grid of equal runs, which has to be transposed. */
export interface Reordering {
  readonly start: number;
  readonly groups: number;
  /** As the file has it. */
  readonly grid: readonly [number, number];
}

export interface PlacedTensor extends StoredTensor {
  readonly rows?: Reordering;
  readonly columns?: Reordering;
  /** Turns a stored value into the checkpoint's. */
  readonly restore?: (value: number) => number;
}

/** These only repeat the model's own embedding and LM head, for the MTP head. */
const REPEATED = /^blk\.\d+\.nextn\.(embed_tokens|shared_head_head)\.weight$/;

const lookUp = (names: Names, name: string) => (Object.hasOwn(names, name) ? names[name] : undefined);

/** `count` entries of the outermost dimension, which are one range of the file. */
function slice(tensor: StoredTensor, first: number, count: number): StoredTensor {
  const step = tensor.bytes / tensor.shape[0]!;
  const shape = [count, ...tensor.shape.slice(1)];
  return { ...tensor, shape, position: tensor.position + first * step, bytes: count * step };
}

/** The tensors that the converter may join along their rows, with each part's name and share of the rows. */
function jointsOf(config: Config, { attention, delta }: Architecture, isDelta: boolean) {
  const { linear_num_key_heads: keyHeads = 0, linear_num_value_heads: valueHeads = 0 } = config;
  const keys = keyHeads * (config.linear_key_head_dim ?? 0);
  const values = valueHeads * (config.linear_value_head_dim ?? 0);
  const joints = new Map<string, Record<string, number>>([
    ["ffn_gate_up_exps", { ffn_gate_exps: 1, ffn_up_exps: 1 }],
    ["attn_qkv_gate", { attn_qkv: 2 * keys + values, attn_gate: values }],
    ["ssm_beta_alpha", { ssm_beta: 1, ssm_alpha: 1 }],
  ]);
  if (isDelta || !attention["attn_q.weight"]) return joints;
  // Qwen3.5's Q projection also holds the output gate.
  const queries = config.num_attention_heads * (delta ? 2 : 1);
  const { num_key_value_heads: kvHeads } = config;
  return joints.set("attn_qkv", { attn_q: queries, attn_k: kvHeads, attn_v: kvHeads });
}

/** llama.cpp's value head i uses key head i mod K, while `transformers` keeps each key head's value heads together. */
function restoreDelta(name: string, tensor: StoredTensor, config: Config): PlacedTensor {
  const keyHeads = config.linear_num_key_heads!;
  const grid = [config.linear_num_value_heads! / keyHeads, keyHeads] as const;
  const heads = { start: 0, groups: 1, grid };
  const afterKeys = { ...heads, start: 2 * keyHeads * config.linear_key_head_dim! };
  switch (name) {
    case "ssm_norm.weight":
      return tensor;
    case "ssm_out.weight":
      return { ...tensor, columns: heads };
    case "attn_qkv.weight":
      return { ...tensor, rows: afterKeys };
    case "ssm_conv1d.weight":
      return { ...tensor, rows: afterKeys, shape: tensor.shape.toSpliced(1, 0, 1) };
    case "ssm_a":
      return { ...tensor, rows: heads, restore: (value) => Math.log(-value) };
    default:
      return { ...tensor, rows: heads };
  }
}

function restore(
  name: string,
  tensor: StoredTensor,
  config: Config,
  architecture: Architecture,
): PlacedTensor {
  if (architecture.delta && lookUp(architecture.delta, name)) return restoreDelta(name, tensor, config);
  if (architecture.shiftsNorms && name.endsWith("norm.weight"))
    return { ...tensor, restore: (value) => value - 1 };
  if (architecture.interleavesRotary && /^attn_[qk]\./.test(name)) {
    const groups = name.startsWith("attn_q") ? config.num_attention_heads : config.num_key_value_heads;
    return { ...tensor, rows: { start: 0, groups, grid: [config.head_dim / 2, 2] } };
  }
  if (name === "ffn_gate_inp_shexp.weight") return { ...tensor, shape: [1, tensor.shape.at(-1)!] };
  return tensor;
}

function isSound({ shape, format, rows, columns, restore }: PlacedTensor): boolean {
  const fits = (length = 0, order?: Reordering) =>
    !order ||
    (length > order.start && (length - order.start) % (order.groups * order.grid[0] * order.grid[1]) === 0);
  if (isQuantized(format) && shape.length !== 2) return false;
  if ((restore && shape.length !== 1) || (columns && shape.length !== 2)) return false;
  return shape.every(Number.isInteger) && fits(shape[0], rows) && fits(shape[1], columns);
}

/** The tensors by their names in `transformers`. A stored tensor that has no such name is an error. */
export function placeTensors(
  stored: ReadonlyMap<string, StoredTensor>,
  config: Config,
  architecture: Architecture,
  metadata: Metadata,
): Map<string, PlacedTensor> {
  const placed = new Map<string, PlacedTensor>();
  const layers = config.num_hidden_layers;

  for (const [storedName, whole] of stored) {
    if (Object.values(ROPE_TENSORS).includes(storedName) || REPEATED.test(storedName)) continue;
    const unknown = () => metadata.unsupported(`the tensor "${storedName}"`);
    const misfit = () =>
      metadata.invalid(
        `tensor "${storedName}" is ${whole.format} ${formatShape(whole.shape)}, against its metadata`,
      );
    const place = (target: string | undefined, name: string, tensor: StoredTensor) => {
      if (target === undefined) throw unknown();
      if (placed.has(target)) throw metadata.invalid(`"${storedName}" repeats another tensor`);
      const restored = restore(name, tensor, config, architecture);
      if (!isSound(restored)) throw misfit();
      placed.set(target, restored);
    };

    const match = /^blk\.(\d+)\.(([^.]+)(.*))$/.exec(storedName);
    if (!match) {
      place(lookUp(OUTER_NAMES, storedName), storedName, whole);
      continue;
    }
    const [layer, name, stem, suffix] = [Number(match[1]), match[2]!, match[3]!, match[4]!];
    if (layer >= layers + (config.mtp_num_hidden_layers ?? 0)) throw unknown();
    if (layer === layers && stem === "nextn") {
      place(lookUp(PREDICTOR_NAMES, name), name, whole);
      continue;
    }

    const isDelta = config.layer_types?.[layer] === "linear_attention";
    const mixer = isDelta ? architecture.delta! : architecture.attention;
    const prefix = layer < layers ? `layers.${layer}.` : `mtp.layers.${layer - layers}.`;
    const parts = Object.entries(jointsOf(config, architecture, isDelta).get(stem) ?? { [stem]: 1 });
    const shares = parts.reduce((sum, [, share]) => sum + share, 0);
    const isStacked = stem.endsWith("_exps");
    if (isStacked && config.num_experts === undefined) throw unknown();
    if (isStacked && (whole.shape.length !== 3 || whole.shape[0] !== config.num_experts)) throw misfit();

    for (let expert = 0; expert < (isStacked ? whole.shape[0]! : 1); expert++) {
      const tensor = isStacked ? { ...slice(whole, expert, 1), shape: whole.shape.slice(1) } : whole;
      let first = 0;
      for (const [part, share] of parts) {
        const target = lookUp(mixer, part + suffix) ?? lookUp(architecture.layer, part + suffix);
        const rows = (tensor.shape[0]! * share) / shares;
        const piece = parts.length > 1 ? slice(tensor, first, rows) : tensor;
        place(target && prefix + target.replace("#", String(expert)), part + suffix, piece);
        first += rows;
      }
    }
  }
  return placed;
}
