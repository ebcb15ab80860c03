import type { AttentionShape } from "./attention-timing.js";

export const LARGE: AttentionShape[] = [
  [4, 16, 16, 4096, 4096, 128, false],
  [4, 16, 16, 4096, 4096, 128, true],
  [1, 32, 8, 16384, 16384, 128, true],
  [4, 32, 32, 4096, 4096, 64, true],
  [4, 8, 2, 4096, 4096, 256, true],
  [1, 32, 8, 1, 32768, 128, false],
  [64, 32, 8, 1, 4096, 128, false],
];

export const SMALL: AttentionShape[] = [
  [1, 8, 2, 520, 520, 256, true],
  [32, 12, 12, 197, 197, 64, false],
  [1, 32, 8, 1, 2048, 128, false],
  [1, 8, 2, 1, 8192, 256, false],
];

/** A check on shapes that no constant in the kernels was fitted to. */
export const MODELS: Record<string, AttentionShape> = {
  "Llama 3.1 70B prefill": [1, 64, 8, 3000, 3000, 128, true],
  "Llama 3.2 1B prefill": [2, 32, 8, 1536, 1536, 64, true],
  "Qwen2.5 7B prefill": [1, 28, 4, 6000, 6000, 128, true],
  "Qwen3 0.6B prefill": [4, 16, 8, 768, 768, 128, true],
  "Gemma 2 9B prefill": [1, 16, 8, 3072, 3072, 256, true],
  "Phi-3 mini prefill": [1, 32, 32, 2560, 2560, 96, true],
  "GPT-2 XL prefill": [4, 25, 25, 1024, 1024, 64, true],
  "SmolLM2 135M prefill": [1, 9, 3, 2048, 2048, 64, true],
  "BERT base": [32, 12, 12, 384, 384, 64, false],
  "CLIP ViT-L/14": [16, 16, 16, 257, 257, 64, false],
  "SigLIP SO400M": [8, 16, 16, 729, 729, 72, false],
  "Whisper small encoder": [4, 12, 12, 1500, 1500, 64, false],
  "FLUX.1": [1, 24, 24, 4608, 4608, 128, false],
  "Stable Diffusion XL": [2, 20, 20, 1024, 1024, 64, false],
  "Stable Diffusion 1.5": [2, 8, 8, 4096, 4096, 40, false],
  "Llama 3.1 70B decode": [16, 64, 8, 1, 8192, 128, false],
  "Qwen2.5 7B decode": [4, 28, 4, 1, 3000, 128, false],
  "Llama 2 7B decode": [1, 32, 32, 1, 4096, 128, false],
  "Gemma 3 4B decode": [8, 8, 4, 1, 6000, 256, false],
  "Llama 3.2 1B decode": [48, 32, 8, 1, 1500, 64, false],
};
