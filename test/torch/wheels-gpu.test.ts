// Libraries from vLLM's and torchvision's wheels on the GPU, against PyTorch. The wheels are 530 MB, and
// `python3` (or $PYTHON) needs torch, torchvision and safetensors.
import { machine } from "node:os";
import { captureGraph, getKernel, Stream, Tensor } from "node-kernels";
import { expect, it } from "vitest";
import { describeGpu as gpuFacts } from "../../lib/runtime/device/device.js";
import { random, type Case } from "../../scripts/bench/support/torch-case.js";
import { compareWithTorch } from "../../scripts/bench/support/torch-reference.js";
import { describeGpu } from "../support/gpu.js";
import { expectFailure } from "../support/expect.js";
import { mappedTorchLibraries, publishWheelFiles } from "./wheels.js";

const TIMEOUT = 600_000;

async function load(packages: string, path: string) {
  const variant = `torch-stable-abi214-cu130-${machine()}-linux`;
  await publishWheelFiles(variant, packages, [path]);
  return (await getKernel("wheels/ops", { trustRemoteCode: true })).ops;
}

async function expectTorchToAgree(cases: Case[]) {
  expect(mappedTorchLibraries()).toEqual([]);
  const comparisons = await compareWithTorch(cases);
  console.log(comparisons.map(({ title, error }) => `${title}: ${error.toExponential(1)}`).join("\n"));
  expect(comparisons.filter(({ passed }) => !passed)).toEqual([]);
}

describeGpu("libraries from real wheels, with no libtorch", () => {
  it("vLLM's norm, activation and rotary embedding match PyTorch", { timeout: TIMEOUT }, async () => {
    const ops = await load("vllm-0.26", "vllm/_C_stable_libtorch.abi3.so");
    const cases: Case[] = [];
    for (const dtype of ["float32", "float16", "bfloat16"] as const) {
      const [x, gamma] = [random([37, 2048], dtype), random([2048], dtype)];
      const [normed, gated] = [Tensor.empty([37, 2048], { dtype }), Tensor.empty([37, 1024], { dtype })];
      ops.rms_norm(normed, x, gamma, 1e-5);
      ops.silu_and_mul(gated, x);
      cases.push(
        { title: `rms_norm ${dtype}`, rule: "rms_norm", inputs: { x, gamma }, outputs: [normed] },
        { title: `silu_and_mul ${dtype}`, rule: "silu_and_mul", inputs: { x }, outputs: [gated] },
      );

      const positions = Tensor.from([0, 5, 99, 5, 31], { dtype: "int64" });
      const [q, k, table] = [random([5, 8, 64], dtype), random([5, 2, 64], dtype), random([100, 64], dtype)];
      const outputs = [q.clone(), k.clone()];
      ops.rotary_embedding(positions, ...outputs, 64, table, true);
      cases.push({
        title: `rotary ${dtype}`,
        rule: "rotary_table",
        inputs: { positions, q, k, table },
        outputs,
      });
    }
    await expectTorchToAgree(cases);
  });

  // In 0.26.0 this library is still a classic one, which imports libtorch's C++ interface.
  it(
    "vLLM's FlashAttention-3 matches PyTorch on sequences of several lengths",
    { timeout: TIMEOUT },
    async ({ skip }) => {
      skip(gpuFacts(0).capability[0] !== 9, "it is built for Hopper");
      const { fwd } = await load("vllm-0.36", "vllm/vllm_flash_attn/_vllm_fa3_C.abi3.so");
      const settings = { queryOffsets: [0, 1, 131, 431], keyOffsets: [0, 77, 207, 900] };
      const [q, k, v] = [random([431, 8, 128]), random([900, 2, 128]), random([900, 2, 128])];
      const named = {
        cu_seqlens_q: Tensor.from(settings.queryOffsets, { dtype: "int32" }),
        cu_seqlens_k: Tensor.from(settings.keyOffsets, { dtype: "int32" }),
        max_seqlen_q: 300,
        max_seqlen_k: 693,
        softmax_scale: 128 ** -0.5,
        is_causal: true,
        window_size_left: -1,
        window_size_right: -1,
        softcap: 0,
        is_rotary_interleaved: false,
        num_splits: 0,
        sm_margin: 0,
        cp_world_size: 1,
        cp_rank: 0,
      };
      const call = () => fwd(q, k, v, named)[0];
      const outputs = { called: call(), replayed: captureGraph(call).replay() };
      await expectTorchToAgree(
        Object.entries(outputs).map(([how, output]) => ({
          title: `variable lengths, ${how}`,
          rule: "ragged_attention",
          settings,
          inputs: { q, k, v },
          outputs: [output],
        })),
      );
    },
  );

  it("torchvision's roi_align and nms match PyTorch", { timeout: TIMEOUT }, async () => {
    const ops = await load("torchvision-torchaudio", "torchvision/_C_stable.so");
    const corners = Array.from({ length: 1000 }, (_, i) => {
      const [x, y] = [(i * 37.3) % 41, (i * 11.7) % 29];
      return [x, y, x + 4 + ((i * 1.9) % 13), y + 3 + ((i * 2.3) % 17)];
    });
    const [boxes, scores] = [Tensor.from(corners), random([1000], "float32")];
    const image = random([2, 16, 25, 31], "float32");
    const rois = Tensor.from(corners.slice(0, 50).map((box, i) => [i % 2, ...box]));
    const nms = () => ops.nms(boxes, scores, 0.4);
    const suppression = { rule: "nms", settings: { threshold: 0.4 }, inputs: { boxes, scores } };
    // It sorts on the CPU, which a graph cannot replay.
    await expectFailure(() => captureGraph(nms), "CAPTURE_FAILED", /copies between the CPU and a GPU/);
    await expectTorchToAgree([
      {
        title: "roi_align",
        rule: "roi_align",
        settings: { output_size: [7, 5], spatial_scale: 0.5, sampling_ratio: 2, aligned: true },
        inputs: { image, rois },
        outputs: [ops.roi_align(image, rois, 0.5, 7, 5, 2, true)],
      },
      { title: "nms", ...suppression, outputs: [nms()] },
      { title: "nms on another stream", ...suppression, outputs: [new Stream().run(nms)] },
    ]);
  });
});
