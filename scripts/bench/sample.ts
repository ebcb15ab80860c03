// `npm run bench -- sample`: the GPU time of the sampling op, with the upload of its settings and the read of its tokens.
import { Event } from "../../lib/runtime/device/event.js";
import { settingsOf, type GenerateOptions } from "../../lib/llm/sampling/options.js";
import { Sampler } from "../../lib/llm/sampling/sampler.js";
import { mul } from "../../lib/ops/index.js";
import { sample } from "../../lib/ops/sample/sample.js";
import { Tensor } from "../../lib/runtime/tensor/tensor.js";
import { median, report, requireGpu, type Row } from "./harness.js";
import { randomTokens } from "./support/random-model.js";

const VOCABULARY = 128_256;
const SETTINGS: (GenerateOptions & { masks?: boolean })[] = [
  {},
  { masks: true },
  { temperature: 0.7 },
  { temperature: 0.6, topK: 50, topP: 0.9 },
  { temperature: 0.7, topK: 20, topP: 0.8, repetitionPenalty: 1.1 },
  { temperature: 1, topP: 0.9 },
  { logprobs: 5 },
];

async function microseconds(rows: number, { masks, ...options }: (typeof SETTINGS)[number]): Promise<number> {
  const settings = settingsOf("generate", options, { vocabularySize: VOCABULARY, stopTokens: [] });
  const draws = Array.from({ length: rows }, (_, row) => {
    const draw = new Sampler(settings, Int32Array.from(randomTokens(520, VOCABULARY, row + 1))).draw(
      row,
      519,
    );
    return masks ? { ...draw, mask: Int32Array.from(randomTokens(VOCABULARY / 32, 2 ** 31, row + 1)) } : draw;
  });
  using normal = Tensor.randn([rows, VOCABULARY], { seed: 1 });
  using filler = Tensor.empty([2 ** 28]);
  using start = new Event();
  using end = new Event();
  const times = [];
  for (let round = 0; round < 15; round++) {
    // The host gets ahead of the GPU during the fills. The logits are then fresh from a kernel, as after a step.
    filler.fill(0).fill(1);
    using logits = mul<"float32">(normal, 2.5);
    start.record();
    const choices = sample(logits, draws);
    end.record();
    await choices;
    times.push(1000 * (await start.elapsed(end)));
  }
  return median(times);
}

requireGpu();
const results: Row[] = [];
for (const rows of [1, 64])
  for (const options of SETTINGS)
    results.push({
      work: `${rows} × ${VOCABULARY}, ${JSON.stringify(options)}`,
      ours: await microseconds(rows, options),
      unit: "µs",
    });
report("", results);
