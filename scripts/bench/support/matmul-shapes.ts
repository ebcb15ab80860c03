/** The linear layers of real models, as rows, outputs and inputs. */
export type LayerShape = readonly [rows: number, outputs: number, inputs: number];

/** The cost model was fitted to these, among others. */
export const TUNED: Record<string, LayerShape> = {
  "Llama-3.1-70B o, prefill": [8192, 8192, 8192],
  "Llama-3.1-8B up, prefill": [4096, 14336, 4096],
  "Llama-3.1-8B o, prefill": [2048, 4096, 4096],
  "Llama-3.1-8B o, short prefill": [512, 4096, 4096],
  "MiniLM up": [8192, 1536, 384],
  "BERT-base down": [8192, 768, 3072],
  "Llama-3.2-1B qkv, 256 rows": [256, 3072, 2048],
  "BERT-base up, one text": [128, 3072, 768],
  "Llama-3.1-8B qkv, 64 rows": [64, 6144, 4096],
  "Llama-3.2-1B down, 32 rows": [32, 2048, 8192],
  "Llama-3.1-8B down, 16 rows": [16, 4096, 14336],
  "Llama-3.1-8B o, 1 row": [1, 4096, 4096],
};

/** Never sweep these or fit to them: they show what the cost model does with shapes that it has not seen. */
export const HELD_OUT: Record<string, LayerShape> = {
  "Qwen3.5-27B down, prefill": [3000, 5120, 17408],
  "Gemma-3-4B up, prefill": [1500, 10240, 2560],
  "ViT-B qkv, 32 images": [6304, 2304, 768],
  "Whisper-large up": [1500, 5120, 1280],
  "GPT-2 head": [1024, 50257, 768],
  "Qwen3-8B down, short prefill": [520, 4096, 12288],
  "XLM-R-large o, 8 texts": [700, 1024, 1024],
  "Qwen2.5-7B up, 128 rows": [128, 18944, 3584],
  "Gemma-3-4B down, 48 rows": [48, 2560, 10240],
  "MiniLM down, one text": [20, 384, 1536],
  "Qwen3.5-0.8B up, 8 rows": [8, 3584, 1024],
  "Phi-3-mini qkv, 1 row": [1, 9216, 3072],
};
