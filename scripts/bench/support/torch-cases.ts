/** Cases for the Hub's attention, activation and normalisation kernels. */
import { captureGraph, Stream, Tensor, type Kernel } from "node-kernels";
import { integers, random, type Case, type Suites } from "./torch-case.js";
import { CLASSIC_CATALOGUE, nvfp4Gemm } from "./torch-catalogue-cases.js";

function* activation({ ops }: Kernel): Generator<Case> {
  for (const [name, op] of Object.entries(ops)) {
    for (const dtype of ["float32", "float16", "bfloat16"] as const) {
      const x = random([3, 37, 2200], dtype);
      const output = name === "fatrelu_and_mul" ? op.run(x, 0.5) : op.run(x);
      yield { title: `${name} ${dtype}`, rule: name, inputs: { x }, outputs: [output] };
    }
  }
  const x = random([5, 64], "float32").slice(1, 0, 32);
  yield { title: "gelu of a strided half", rule: "gelu", inputs: { x }, outputs: [ops.gelu!.run(x)] };
}

function attention(title: string, [q, k, v]: Tensor[], causal: boolean, output: Tensor): Case {
  return {
    title,
    rule: "attention",
    settings: { causal },
    inputs: { q: q!, k: k!, v: v! },
    outputs: [output],
  };
}

/** Replays a captured call on new inputs, after other work has used whatever memory the call gave back. */
function replayed(inputs: Tensor[], call: () => Tensor): Tensor {
  const graph = captureGraph(call);
  for (const input of inputs) input.copyFrom(random(input.shape, input.dtype));
  call().dispose();
  return graph.replay();
}

function* flashAttention(kernel: Kernel, d: number, varlen: string): Generator<Case> {
  const make = (batch: number, queries: number, keys: number, heads: number, kvHeads: number) => [
    random([batch, queries, heads, d]),
    random([batch, keys, kvHeads, d]),
    random([batch, keys, kvHeads, d]),
  ];
  const shapes: [string, Tensor[], boolean][] = [
    ["full", make(2, 300, 300, 4, 4), false],
    ["causal", make(2, 300, 300, 4, 4), true],
    ["causal, grouped heads, more keys than queries", make(2, 77, 200, 8, 2), true],
    ["single token, grouped heads", make(2, 1, 3000, 8, 2), true],
    ["heads-first layout", make(2, 4, 4, 130, 130).map((tensor) => tensor.transpose(1, 2)), true],
  ];
  const packed = random([2, 130, 3, 4, d]);
  shapes.push(["slices of one packed tensor", [0, 1, 2].map((i) => packed.select(2, i)), true]);
  for (const [title, inputs, causal] of shapes) {
    yield attention(title, inputs, causal, kernel.run(...inputs, { causal }));
  }

  const decode = make(2, 1, 3000, 8, 2);
  yield attention(
    "single token, replayed",
    decode,
    false,
    replayed(decode, () => kernel.run(...decode)),
  );
  const side = make(1, 200, 200, 4, 4);
  yield attention(
    "on another stream",
    side,
    false,
    new Stream().run(() => kernel.run(...side)),
  );

  const [queryOffsets, keyOffsets] = [
    [0, 1, 140, 200],
    [0, 50, 300, 360],
  ];
  const ragged = make(1, 200, 360, 8, 2).map((tensor) => tensor.select(0, 0));
  const output = kernel.ops[varlen]!.run(...ragged, {
    cu_seqlens_q: integers(queryOffsets),
    cu_seqlens_k: integers(keyOffsets),
    max_seqlen_q: 139,
    max_seqlen_k: 250,
    causal: true,
  });
  yield {
    ...attention("variable lengths", ragged, true, output),
    rule: "ragged_attention",
    settings: { queryOffsets, keyOffsets },
  };
}

function* flashAttention2(kernel: Kernel): Generator<Case> {
  yield* flashAttention(kernel, 64, "varlen_fwd");
  const [q, k, v, grad] = [8, 2, 2, 8].map((heads) => random([2, 150, heads, 64])) as [
    Tensor,
    Tensor,
    Tensor,
    Tensor,
  ];
  const [out, lse] = kernel.ops.fwd!(q, k, v) as Tensor[];
  const rest = [null, null, null, null, 0, 0.125, false, -1, -1, 0, false];
  const gradients = kernel.ops.bwd!(grad, q, k, v, out, lse, ...rest) as Tensor[];
  yield {
    title: "backward, grouped heads",
    rule: "attention_gradients",
    inputs: { q, k, v, grad },
    outputs: gradients.slice(0, 3),
  };

  const cached = [random([2, 1, 8, 64]), random([2, 700, 2, 64]), random([2, 700, 2, 64])];
  const appended = { k_: random([2, 1, 2, 64]), v_: random([2, 1, 2, 64]), seqlens_k_: integers([699, 699]) };
  yield attention("appending to a cache", cached, false, kernel.ops.fwd_kvcache!.run(...cached, appended));
}

function* relu(kernel: Kernel): Generator<Case> {
  const x = random([37, 1500], "float32");
  yield { title: "float32", rule: "relu", inputs: { x }, outputs: [kernel.run(x)] };
  yield {
    title: "on another stream",
    rule: "relu",
    inputs: { x },
    outputs: [new Stream().run(() => kernel.run(x))],
  };
}

function* rotary(kernel: Kernel): Generator<Case> {
  const x = random([2, 33, 4, 64]);
  const inputs = {
    x1: x.slice(3, 0, 32),
    x2: x.slice(3, 32),
    cos: random([33, 1, 32]),
    sin: random([33, 1, 32]),
  };
  yield {
    title: "strided halves",
    rule: "rotary",
    inputs,
    outputs: kernel.run(...Object.values(inputs)) as unknown as Tensor[],
  };
}

function* layerNorm(kernel: Kernel): Generator<Case> {
  const fresh = () => ({
    x: random([50, 256], "float32"),
    gamma: random([256], "float32"),
    beta: random([256], "float32"),
  });
  const [inputs, again] = [fresh(), fresh()];
  const call = ({ x, gamma, beta }: typeof inputs) => kernel.run(x, gamma, beta);
  yield { title: "layer norm", rule: "layer_norm", inputs, outputs: [call(inputs)] };
  yield {
    title: "replayed",
    rule: "layer_norm",
    inputs: again,
    outputs: [replayed([again.x], () => call(again))],
  };
  const { x, gamma } = inputs;
  yield {
    title: "RMS norm",
    rule: "rms_norm",
    inputs: { x, gamma },
    outputs: [kernel.run(x, gamma, { is_rms_norm: true })],
  };

  const [x1, residual] = [random(x.shape, "float32"), random(x.shape, "float32")];
  const results = kernel.ops.dropout_add_ln_parallel_residual_fwd!.run(x, x1, residual, gamma, inputs.beta);
  yield {
    title: "parallel residual",
    rule: "layer_norm_of_sum",
    inputs: { ...inputs, x1, residual },
    outputs: [results].flat().slice(0, 1),
  };
}

function* pagedAttention({ ops }: Kernel): Generator<Case> {
  const [length, blocks, blockSize] = [1040, 65, 16];
  const [q, k, v] = [random([1, 1, 8, 64]), random([1, length, 2, 64]), random([1, length, 2, 64])];
  const caches = [random([blocks, 2, 8, blockSize, 8]), random([blocks, 2, 64, blockSize])];
  const table = Array.from({ length: blocks }, (_, i) => blocks - 1 - i);
  const slots = Array.from(
    { length },
    (_, i) => table[Math.floor(i / blockSize)]! * blockSize + (i % blockSize),
  );
  const scales = { k_scale: Tensor.from([1]), v_scale: Tensor.from([1]) };
  ops.reshape_and_cache!(k.select(0, 0), v.select(0, 0), ...caches, integers(slots, "int64"), scales);
  const named = {
    block_tables: integers([table]),
    seq_lens: integers([length]),
    max_seq_len: length,
    ...scales,
  };
  for (const name of ["paged_attention_v1", "paged_attention_v2"]) {
    const output = ops[name]!.run(q.select(1, 0), ...caches, named);
    yield attention(`reshape_and_cache, then ${name}`, [q, k, v], false, output.reshape(q.shape));
  }

  // These two ops only move data. Each is told to reverse the order of the blocks.
  const inBlocks = (tensor: Tensor) => tensor.reshape([blocks, blockSize, 2, 64]);
  const [keys, values, swapped] = [k, v, k].map((each) =>
    inBlocks(Tensor.zeros(each.shape, { dtype: each.dtype })),
  );
  ops.reshape_and_cache_flash!(
    k.select(0, 0),
    v.select(0, 0),
    keys,
    values,
    integers(slots, "int64"),
    scales,
  );
  ops.swap_blocks!(
    inBlocks(k),
    swapped,
    Tensor.from([...table.entries()], { dtype: "int64", device: "cpu" }),
  );
  for (const [title, x, output] of [
    ["reshape_and_cache_flash, keys", k, keys!],
    ["reshape_and_cache_flash, values", v, values!],
    ["swap_blocks", k, swapped!],
  ] as const)
    yield { title, rule: "reversed", inputs: { x: inBlocks(x) }, outputs: [output] };
}

const flashAttention3 = (kernel: Kernel) => flashAttention(kernel, 128, "fwd");

export const STABLE: Suites = {
  activation,
  "flash-attn2": flashAttention2,
  "flash-attn3": flashAttention3,
  "vllm-flash-attn3": flashAttention3,
  "nvfp4-gemm": nvfp4Gemm,
};

export const CLASSIC: Suites = {
  relu,
  rotary,
  "layer-norm": layerNorm,
  "paged-attention": pagedAttention,
  "sgl-flash-attn3": flashAttention3,
  ...CLASSIC_CATALOGUE,
};
