/** Times a layer's ops as a model's step runs them: in a graph, with a cache or state of its own for each layer. */
import { captureGraph, Event, scope, Tensor } from "node-kernels";
import { attendPages, pageRowLength, writeCache } from "../../../lib/ops/attention/pages.js";
import { deltaRule } from "../../../lib/ops/delta/delta-rule.js";
import { ATTENTION } from "../../../lib/runtime/native/kernel-constants.js";
import { median } from "../harness.js";

export type Heads = readonly [heads: number, keyHeads: number, size: number];
type Sequence = readonly [rows: number, before: number];
export type Step = Sequence[];

const [PAGE_SIZE, LAYERS, dtype] = [64, 16, "bfloat16"] as const;

export const repeat = (count: number, sequence: Sequence): Step => Array<Sequence>(count).fill(sequence);
const range = (length: number, first = 0) => Array.from({ length }, (_, index) => first + index);
const int32 = (values: number[]) => Tensor.from(Int32Array.from(values));

function describe(step: Step) {
  const offsets = step.reduce((starts, [rows]) => [...starts, starts.at(-1)! + rows], [0]);
  const lengths = step.map(([rows, before]) => rows + before);
  return { tokens: offsets.at(-1)!, offsets: int32(offsets), lengths, kvLengths: int32(lengths) };
}

/** Microseconds a layer. The layers take turns with enough memories to keep them out of L2. */
async function timeLayers(bytes: number, allocate: () => Tensor, layer: (memory: Tensor) => void) {
  const memories = Array.from({ length: Math.min(LAYERS, Math.ceil(200e6 / bytes)) }, allocate);
  layer(memories[0]!);
  using graph = captureGraph(() => range(LAYERS).forEach((i) => layer(memories[i % memories.length]!)));
  const events = range(6).map(() => new Event());
  for (const event of events) {
    graph.replay();
    event.record();
  }
  const times = await Promise.all(events.slice(1).map((event, i) => events[i]!.elapsed(event)));
  return { time: (median(times) * 1000) / LAYERS, bytes };
}

/** RoPE, the cache write and attention. `bytes` counts the keys and values. */
export const timePagedAttention = (
  [heads, kvHeads, size]: Heads,
  step: Step,
  cache: "bfloat16" | "uint8" = dtype,
) =>
  scope(() => {
    const { tokens, offsets, lengths, kvLengths } = describe(step);
    const width = Math.ceil(Math.max(...lengths) / PAGE_SIZE);
    let pages = 0;
    const table = lengths.map((length) => range(width).map((i) => (i * PAGE_SIZE < length ? pages++ : -1)));
    const places = step.map(([rows, before]) => range(rows, before));
    const rowOf = (at: number, i: number) =>
      table[i]![Math.floor(at / PAGE_SIZE)]! * PAGE_SIZE + (at % PAGE_SIZE);
    const positions = int32(places.flat());
    const cacheRows = int32(places.flatMap((own, i) => own.map((at) => rowOf(at, i))));
    const sequences = [offsets, kvLengths, Tensor.from(table, { dtype: "int32" })];

    const fused = Tensor.randn([tokens, heads + 2 * kvHeads, size], { dtype });
    const inputs = [fused.slice(1, 0, heads), fused.slice(1, heads, -kvHeads), fused.slice(1, -kvHeads)];
    const [out, frequencies] = [Tensor.empty([tokens, heads, size], { dtype }), Tensor.randn([size / 2])];
    const rowLength = pageRowLength(size, cache);
    const filled = Tensor.empty([pages, 2, kvHeads, PAGE_SIZE, rowLength], { dtype: cache });
    const everyRow = int32(range(pages * PAGE_SIZE));
    const earlier = [0, 1].map(() => Tensor.randn([everyRow.numel, kvHeads, size], { dtype }));
    writeCache(null, filled, everyRow, null, ...earlier, null, null, 0, null, everyRow, 1);
    return timeLayers(
      2 * kvHeads * rowLength * (cache === dtype ? 2 : 1) * lengths.reduce((a, b) => a + b),
      () => filled.clone(),
      (memory) => {
        writeCache(out, memory, cacheRows, ...inputs, null, null, 0, frequencies, positions, 1);
        attendPages(out, out, memory, ...sequences, size ** -0.5, ATTENTION.unlimited, 0);
      },
    );
  });

/** All that lies between the projections. `bytes` counts reading and writing the slots. */
export const timeDeltaNet = ([heads, keyHeads, size]: Heads, step: Step) =>
  scope(() => {
    const { tokens, offsets, kvLengths } = describe(step);
    const [width, channels] = [heads * size, (heads + 2 * keyHeads) * size];
    const starts = [0, channels, channels + width, channels + width + heads];
    const fused = Tensor.randn([tokens, starts[3]! + heads], { dtype });
    const inputs = starts.map((start, i) => fused.slice(1, start, starts[i + 1]));
    const constants = [[channels, 1, 4], [heads], [heads], [size]].map((shape) => Tensor.randn(shape));
    const [out, slots] = [Tensor.empty([tokens, width], { dtype }), int32(range(step.length))];
    const [slotSize, longest] = [4 * channels + width * size, Math.max(...step.map(([rows]) => rows))];
    return timeLayers(
      8 * step.length * slotSize,
      () => Tensor.randn([step.length, slotSize]),
      (memory) =>
        deltaRule(
          out,
          memory,
          ...inputs,
          ...constants,
          offsets,
          kvLengths,
          slots,
          keyHeads,
          size,
          1e-6,
          longest,
        ),
    );
  });
