/** Times attention as `peers/attention.py` times its peers: calls replayed in a graph, on rotating inputs. */
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import {
  captureGraph,
  Event,
  getKernel,
  scope,
  synchronize,
  Tensor,
  type AttentionOptions,
} from "node-kernels";
import { attendRow } from "../../../test/attention/reference.js";
import { median, runPeer } from "../harness.js";

export type AttentionShape = readonly [
  batch: number,
  heads: number,
  kvHeads: number,
  queries: number,
  keys: number,
  size: number,
  causal: boolean,
];

export function operationsOf([batch, heads, , queries, keys, size, causal]: AttentionShape): number {
  return (causal ? 2 : 4) * batch * heads * queries * keys * size;
}

export function bytesOf([batch, heads, kvHeads, queries, keys, size]: AttentionShape): number {
  return 4 * batch * size * (heads * queries + kvHeads * keys);
}

/**
 * Inputs rotate over 200 MB to keep them out of L2. Large products reach the power limit within a tenth of
 * a second, and the clock then depends on what ran before. So a round is short, and follows a rest that grows
 * with its work; or it is `sustained`, and spends nearly all its time at that limit.
 */
function methodFor(shape: AttentionShape, sustained = false) {
  const calls = Math.max(2, Math.min(20, Math.floor(12e12 / operationsOf(shape))));
  const sets = Math.min(calls, Math.ceil(200e6 / bytesOf(shape)));
  if (sustained) return { calls, sets, rounds: 1, replays: 60, restMs: 0 };
  return { calls, sets, rounds: 3, replays: 2, restMs: Math.floor((calls * operationsOf(shape)) / 1e11) };
}

/** Microseconds a call for each pair, or null where the back end refuses the shape. */
export function timePeers(
  jobs: (readonly [AttentionShape, "cudnn" | "flash", sustained?: boolean])[],
): Promise<(number | null)[]> {
  const described = jobs.map(([shape, backend, sustained]) => ({
    shape,
    backend,
    ...methodFor(shape, sustained),
  }));
  return runPeer("attention.py", JSON.stringify(described));
}

/** Checks the last query of the last head, which sees every key that the mask keeps. */
async function checkLastRow(tensors: Tensor[], { blockMask }: AttentionOptions): Promise<void> {
  const size = tensors[0]!.shape[3]!;
  const rowsOf = async (tensor: Tensor) => {
    const data = (await tensor.select(0, -1).select(1, -1).toArray()) as Float32Array;
    return Array.from({ length: data.length / size }, (_, row) =>
      data.subarray(row * size, (row + 1) * size),
    );
  };
  const [q, k, v, out] = await Promise.all(tensors.map(rowsOf));
  const kept = await blockMask?.select(0, -1).select(0, -1).select(0, -1).toArray();
  const [keys, values] = [k!, v!].map((rows) => rows.filter((_, key) => !kept || kept[key >> 7]));
  const exact = attendRow({
    query: q!.at(-1)!,
    keys: keys!,
    values: values!,
    scale: size ** -0.5,
    softCap: 0,
  }).out;
  const error = Math.hypot(...out!.at(-1)!.map((value, i) => value - exact[i]!)) / Math.hypot(...exact);
  assert(error < 0.01, `The result is off by ${error} of its norm.`);
}

/** Moves `[batch, keys, heads, size]` into pages, with neighbours in a sequence far apart. */
function paginate(cache: Tensor, pageSize: number, scatter: number): Tensor {
  const page = [pageSize, ...cache.shape.slice(2)];
  return cache
    .reshape([-1, scatter, ...page])
    .transpose(0, 1)
    .reshape([-1, ...page]);
}

/** Microseconds a call through the public API, outputs and scratch allocated. */
export function timeAttention(
  shape: AttentionShape,
  { pageSize, sustained, ...extra }: AttentionOptions & { pageSize?: number; sustained?: boolean } = {},
) {
  return scope(async () => {
    const [batch, heads, kvHeads, queries, keys, size, causal] = shape;
    const { calls, sets, rounds, replays, restMs } = methodFor(shape, sustained);
    const { run } = await getKernel("builtin:attention");
    const randn = (rows: number, count: number) =>
      Tensor.randn([batch, rows, count, size], { dtype: "bfloat16" });
    const plain = Array.from(
      { length: sets },
      () => [randn(queries, heads), randn(keys, kvHeads), randn(keys, kvHeads)] as const,
    );

    const options = { ...extra, causal, logSumExp: false as const };
    let inputs = plain;
    if (pageSize) {
      const [scatter, pages] = [64, (batch * keys) / pageSize];
      const places = Int32Array.from(
        { length: pages },
        (_, i) => (i % scatter) * (pages / scatter) + Math.floor(i / scatter),
      );
      options.pageTable = Tensor.from(places, { shape: [batch, keys / pageSize] });
      options.kvLengths = Tensor.from(new Int32Array(batch).fill(keys));
      inputs = plain.map(([q, k, v]) => [q, paginate(k, pageSize, scatter), paginate(v, pageSize, scatter)]);
    }
    await checkLastRow([...plain[0]!, run(...inputs[0]!, options)], options);

    using graph = captureGraph(() => {
      for (let i = 0; i < calls; i++) run(...inputs[i % sets]!, options).dispose();
    });
    const times: number[] = [];
    for (let round = 0; round < rounds; round++) {
      await synchronize();
      await sleep(restMs);
      const events = Array.from({ length: replays + 1 }, () => new Event());
      for (const event of events) {
        graph.replay();
        event.record();
      }
      times.push(...(await Promise.all(events.slice(1).map((event, i) => events[i]!.elapsed(event)))));
    }
    return (median(times) * 1000) / calls;
  });
}
