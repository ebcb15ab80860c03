/**
 * The kernels of MRA (block-sparse attention) and YOSO (attention by locality-sensitive hashing). Neither checks a
 * shape. They work in whole tiles, so other sizes would be left out of the result or read past the end.
 */
import type { SizeRule } from "../../../kernel/signature.js";
import { between, bool, fitsInt32, int, multipleOf, tensor, type KnownKernel } from "./vocabulary.js";

const floats = (name: string, ...shape: (string | number)[]) =>
  tensor(name, { dtype: "float32", shape: ["batch", ...shape], empty: "refuse" });
const integers = (name: string, ...shape: string[]) =>
  tensor(name, { dtype: "int32", shape: ["batch", ...shape], empty: "refuse" });

/** For each 32 by 32 block that is kept: its row of blocks times `B_num_block`, plus its column. */
const indices = integers("indices", "blocks");
const sparse = floats("sparse_A", "blocks", 32, 32);
const denseB = floats("dense_B", "B_num_block", "dim", 32);
const [rowsOfBlocks, columnsOfBlocks] = [int("A_num_block"), int("B_num_block")];
const blocksIn = (group: number) => [
  multipleOf("blocks", group),
  between("A_num_block", 1),
  between("B_num_block", 1),
];

export const mra: KnownKernel = {
  main: "mm_to_sparse",
  ops: {
    index_max: {
      parameters: [floats("index_vals", 32, "blocks"), indices, rowsOfBlocks, columnsOfBlocks],
      returns: "list",
      rules: blocksIn(8),
    },
    mm_to_sparse: {
      parameters: [floats("dense_A", "A_num_block", "dim", 32), denseB, indices],
      returns: 1,
      rules: [...blocksIn(4), multipleOf("dim", 16)],
    },
    sparse_dense_mm: {
      parameters: [sparse, indices, denseB, rowsOfBlocks],
      returns: 1,
      rules: [...blocksIn(2), multipleOf("dim", 64)],
    },
    reduce_sum: {
      parameters: [sparse, indices, rowsOfBlocks, columnsOfBlocks],
      returns: 1,
      rules: blocksIn(4),
    },
    scatter: {
      parameters: [floats("dense_A", "A_num_block", 32), indices, columnsOfBlocks],
      returns: 1,
      rules: blocksIn(4),
    },
  },
};

const isPowerOfTwo = (size: number) => Number.isInteger(Math.log2(size));
const queries = [integers("query_mask", "queries"), integers("query_hash_code", "queries", "hashes")];
const keys = [integers("key_mask", "keys"), integers("key_hash_code", "keys", "hashes")];
const table = [floats("value", "keys", "value_dim"), int("hashtable_capacity"), bool("use_cuda", true)];
const tableRules: SizeRule[] = [
  multipleOf("queries", 8),
  multipleOf("keys", 8),
  multipleOf("value_dim", 32),
  ["hashes to be at most 32, or a multiple of 32", ({ hashes }) => hashes! <= 32 || hashes! % 32 === 0],
  between("hashtable_capacity", 1),
  [
    "batch * hashes * hashtable_capacity to be under 2^26",
    ({ batch, hashes, hashtable_capacity }) => batch! * hashes! * hashtable_capacity! < 2 ** 26,
  ],
  fitsInt32("value"),
];

/** Versions from 2 on sort the queries or the keys by their hash codes, with 256 threads to a block. */
const sortingRules: SizeRule[] = [
  multipleOf("weight_dim", 32),
  [
    "hashtable_capacity to be a power of two from 32",
    ({ hashtable_capacity: size }) => size! >= 32 && isPowerOfTwo(size!),
  ],
  [
    "queries and keys to be multiples of 256 / hashes",
    ({ queries, keys, hashes }) =>
      [queries!, keys!].every((count) => count % Math.max(1, Math.floor(256 / hashes!)) === 0),
  ],
];

export const yoso: KnownKernel = {
  main: "lsh_cumulation",
  ops: {
    fast_hash: {
      parameters: [
        integers("query_mask", "queries"),
        floats("query_vector", "queries", "dim"),
        integers("key_mask", "keys"),
        floats("key_vector", "keys", "dim"),
        int("num_hash_f"),
        int("hash_code_len"),
        bool("use_cuda", true),
        int("version", 1),
      ],
      returns: "list",
      rules: [
        [
          "dim to be a power of two from 32 to 1024",
          ({ dim }) => dim! >= 32 && dim! <= 1024 && isPowerOfTwo(dim!),
        ],
        between("num_hash_f", 1),
        // A code's bits are added up in float32.
        between("hash_code_len", 1, 24),
      ],
    },
    lsh_cumulation: {
      parameters: [...queries, ...keys, ...table, int("version", 1)],
      returns: 1,
      rules: tableRules,
    },
    lsh_weighted_cumulation: {
      parameters: [
        ...queries,
        floats("query_weight", "queries", "weight_dim"),
        ...keys,
        floats("key_weight", "keys", "weight_dim"),
        ...table,
        int("version", 4),
      ],
      returns: 1,
      rules: [
        ...tableRules,
        [
          "hashes to be a multiple of 8 if version is 4",
          ({ hashes, version }) => version !== 4 || hashes! % 8 === 0,
        ],
        ...sortingRules.map(([needs, holds]): SizeRule => [
          `${needs}, unless version is 1`,
          (sizes, shapes) => sizes.version === 1 || holds(sizes, shapes),
        ]),
      ],
    },
  },
};
