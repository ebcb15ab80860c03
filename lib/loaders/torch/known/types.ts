// Written from the tables in this folder by `npx vitest run test/torch/types.test.ts -u`, with one line for each overload.
import type { Kernel } from "../../../kernel/kernel.js";
import type { Argument, Op } from "../../../kernel/op.js";
import type { DType } from "../../../runtime/tensor/dtype.js";
import type { Tensor } from "../../../runtime/tensor/tensor.js";

// prettier-ignore
export interface WellKnownKernels {
  "kernels-community/activation": Kernel<ActivationOps & Record<string, Op>, never>;
  "kernels-community/causal-conv1d": Kernel<CausalConv1dOps & Record<string, Op>, CausalConv1dOps["causal_conv1d_fwd"]["run"]>;
  "kernels-community/cv-utils": Kernel<CvUtilsOps & Record<string, Op>, CvUtilsOps["generic_nms"]["run"]>;
  "kernels-community/deformable-detr": Kernel<DeformableDetrOps & Record<string, Op>, DeformableDetrOps["ms_deform_attn_forward"]["run"]>;
  "kernels-community/flash-attn2": Kernel<FlashAttn2Ops & Record<string, Op>, FlashAttn2Ops["fwd"]["run"]>;
  "kernels-community/flash-attn3": Kernel<FlashAttn3Ops & Record<string, Op>, FlashAttn3Ops["fwd"]["run"]>;
  "kernels-community/flash-mla": Kernel<FlashMlaOps & Record<string, Op>, FlashMlaOps["dense_decode_fwd"]["run"]>;
  "kernels-community/layer-norm": Kernel<LayerNormOps & Record<string, Op>, LayerNormOps["dropout_add_ln_fwd"]["run"]>;
  "kernels-community/mamba-ssm": Kernel<MambaSsmOps & Record<string, Op>, MambaSsmOps["selective_scan_fn"]["run"]>;
  "kernels-community/megablocks": Kernel<MegablocksOps & Record<string, Op>, never>;
  "kernels-community/mra": Kernel<MraOps & Record<string, Op>, MraOps["mm_to_sparse"]["run"]>;
  "kernels-community/nvfp4-gemm": Kernel<Nvfp4GemmOps & Record<string, Op>, Nvfp4GemmOps["gemm"]["run"]>;
  "kernels-community/paged-attention": Kernel<PagedAttentionOps & Record<string, Op>, PagedAttentionOps["paged_attention_v1"]["run"]>;
  "kernels-community/punica-sgmv": Kernel<PunicaSgmvOps & Record<string, Op>, PunicaSgmvOps["add_lora_sgmv_cutlass"]["run"]>;
  "kernels-community/quantization-eetq": Kernel<QuantizationEetqOps & Record<string, Op>, QuantizationEetqOps["w8_a16_gemm"]["run"]>;
  "kernels-community/relu": Kernel<ReluOps & Record<string, Op>, ReluOps["relu"]["run"]>;
  "kernels-community/rotary": Kernel<RotaryOps & Record<string, Op>, RotaryOps["apply_rotary"]["run"]>;
  "kernels-community/rwkv": Kernel<RwkvOps & Record<string, Op>, RwkvOps["forward"]["run"]>;
  "kernels-community/sgl-flash-attn3": Kernel<SglFlashAttn3Ops & Record<string, Op>, SglFlashAttn3Ops["fwd"]["run"]>;
  "kernels-community/tinygrad-rms": Kernel<TinygradRmsOps & Record<string, Op>, TinygradRmsOps["tinygrad_rms_norm_inplace"]["run"]>;
  "kernels-community/vllm-flash-attn3": Kernel<VllmFlashAttn3Ops & Record<string, Op>, VllmFlashAttn3Ops["fwd"]["run"]>;
  "kernels-community/vllm-moe": Kernel<VllmMoeOps & Record<string, Op>, VllmMoeOps["fused_topk"]["run"]>;
  "kernels-community/yoso": Kernel<YosoOps & Record<string, Op>, YosoOps["lsh_cumulation"]["run"]>;
}

// prettier-ignore
export interface ActivationOps {
  silu_and_mul: {
    (out: Tensor, input: Tensor): void;
    run(input: Tensor, named?: { out?: Tensor }): Tensor;
  };
  mul_and_silu: ActivationOps["silu_and_mul"];
  gelu_and_mul: ActivationOps["silu_and_mul"];
  gelu_tanh_and_mul: ActivationOps["silu_and_mul"];
  fatrelu_and_mul: {
    (out: Tensor, input: Tensor, threshold?: number): void;
    (out: Tensor, input: Tensor, named?: { threshold?: number }): void;
    run(input: Tensor, threshold?: number): Tensor;
    run(input: Tensor, named?: { threshold?: number; out?: Tensor }): Tensor;
  };
  gelu: ActivationOps["silu_and_mul"];
  gelu_fast: ActivationOps["silu_and_mul"];
  gelu_new: ActivationOps["silu_and_mul"];
  gelu_quick: ActivationOps["silu_and_mul"];
  gelu_tanh: ActivationOps["silu_and_mul"];
  silu: ActivationOps["silu_and_mul"];
}

// prettier-ignore
export interface CausalConv1dOps {
  causal_conv1d_fwd: {
    (x: Tensor, weight: Tensor, bias: Tensor | null, seq_idx: Tensor | null, initial_states: Tensor | null, out: Tensor, final_states_out?: Tensor | null, silu_activation?: boolean): void;
    (x: Tensor, weight: Tensor, named: { bias?: Tensor | null; seq_idx?: Tensor | null; initial_states?: Tensor | null; out: Tensor; final_states_out?: Tensor | null; silu_activation?: boolean; silu?: boolean }): void;
    run(x: Tensor, weight: Tensor, bias?: Tensor | null, seq_idx?: Tensor | null, initial_states?: Tensor | null, final_states_out?: Tensor | null, silu_activation?: boolean): Tensor;
    run(x: Tensor, weight: Tensor, named?: { bias?: Tensor | null; seq_idx?: Tensor | null; initial_states?: Tensor | null; final_states_out?: Tensor | null; silu_activation?: boolean; silu?: boolean; out?: Tensor }): Tensor;
  };
  causal_conv1d_update: {
    (x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | null, out: Tensor, silu_activation?: boolean, cache_seqlens?: Tensor | null, conv_state_indices?: Tensor | null): void;
    (x: Tensor, conv_state: Tensor, weight: Tensor, named: { bias?: Tensor | null; out: Tensor; silu_activation?: boolean; silu?: boolean; cache_seqlens?: Tensor | null; conv_state_indices?: Tensor | null }): void;
    run(x: Tensor, conv_state: Tensor, weight: Tensor, bias?: Tensor | null, silu_activation?: boolean, cache_seqlens?: Tensor | null, conv_state_indices?: Tensor | null): Tensor;
    run(x: Tensor, conv_state: Tensor, weight: Tensor, named?: { bias?: Tensor | null; silu_activation?: boolean; silu?: boolean; cache_seqlens?: Tensor | null; conv_state_indices?: Tensor | null; out?: Tensor }): Tensor;
  };
}

// prettier-ignore
export interface CvUtilsOps {
  cc_2d: {
    (inputs: Tensor, get_counts?: boolean): Tensor[];
    (inputs: Tensor, named?: { get_counts?: boolean }): Tensor[];
    run(inputs: Tensor, get_counts?: boolean): Tensor[];
    run(inputs: Tensor, named?: { get_counts?: boolean }): Tensor[];
  };
  generic_nms: {
    (dets: Tensor, scores: Tensor, iou_threshold: number, use_iou_matrix?: boolean): Tensor;
    (dets: Tensor, scores: Tensor, iou_threshold: number, named?: { use_iou_matrix?: boolean }): Tensor;
    run(dets: Tensor, scores: Tensor, iou_threshold: number, use_iou_matrix?: boolean): Tensor;
    run(dets: Tensor, scores: Tensor, iou_threshold: number, named?: { use_iou_matrix?: boolean }): Tensor;
  };
}

// prettier-ignore
export interface DeformableDetrOps {
  ms_deform_attn_forward: {
    (value: Tensor, spatial_shapes: Tensor, level_start_index: Tensor, sampling_loc: Tensor, attn_weight: Tensor, im2col_step?: number | bigint): Tensor;
    (value: Tensor, spatial_shapes: Tensor, level_start_index: Tensor, sampling_loc: Tensor, attn_weight: Tensor, named?: { im2col_step?: number | bigint }): Tensor;
    run(value: Tensor, spatial_shapes: Tensor, level_start_index: Tensor, sampling_loc: Tensor, attn_weight: Tensor, im2col_step?: number | bigint): Tensor;
    run(value: Tensor, spatial_shapes: Tensor, level_start_index: Tensor, sampling_loc: Tensor, attn_weight: Tensor, named?: { im2col_step?: number | bigint }): Tensor;
  };
  ms_deform_attn_backward: {
    (value: Tensor, spatial_shapes: Tensor, level_start_index: Tensor, sampling_loc: Tensor, attn_weight: Tensor, grad_output: Tensor, im2col_step?: number | bigint): Tensor[];
    (value: Tensor, spatial_shapes: Tensor, level_start_index: Tensor, sampling_loc: Tensor, attn_weight: Tensor, grad_output: Tensor, named?: { im2col_step?: number | bigint }): Tensor[];
    run(value: Tensor, spatial_shapes: Tensor, level_start_index: Tensor, sampling_loc: Tensor, attn_weight: Tensor, grad_output: Tensor, im2col_step?: number | bigint): Tensor[];
    run(value: Tensor, spatial_shapes: Tensor, level_start_index: Tensor, sampling_loc: Tensor, attn_weight: Tensor, grad_output: Tensor, named?: { im2col_step?: number | bigint }): Tensor[];
  };
}

// prettier-ignore
export interface FlashAttn2Ops {
  fwd: {
    (q: Tensor, k: Tensor, v: Tensor, out_?: Tensor | null, alibi_slopes_?: Tensor | null, p_dropout?: number, softmax_scale?: number, is_causal?: boolean, window_size_left?: number | bigint, window_size_right?: number | bigint, softcap?: number, return_softmax?: boolean, gen_?: Argument | null): [Tensor, Tensor, Tensor, Tensor];
    (q: Tensor, k: Tensor, v: Tensor, named?: { out_?: Tensor | null; out?: Tensor | null; alibi_slopes_?: Tensor | null; alibi_slopes?: Tensor | null; p_dropout?: number; softmax_scale?: number; scale?: number; is_causal?: boolean; causal?: boolean; window_size_left?: number | bigint; window_size_right?: number | bigint; softcap?: number; return_softmax?: boolean; gen_?: Argument | null }): [Tensor, Tensor, Tensor, Tensor];
    run(q: Tensor, k: Tensor, v: Tensor, out_?: Tensor | null, alibi_slopes_?: Tensor | null, p_dropout?: number, softmax_scale?: number, is_causal?: boolean, window_size_left?: number | bigint, window_size_right?: number | bigint, softcap?: number, return_softmax?: boolean, gen_?: Argument | null): Tensor;
    run(q: Tensor, k: Tensor, v: Tensor, named?: { out_?: Tensor | null; out?: Tensor | null; alibi_slopes_?: Tensor | null; alibi_slopes?: Tensor | null; p_dropout?: number; softmax_scale?: number; scale?: number; is_causal?: boolean; causal?: boolean; window_size_left?: number | bigint; window_size_right?: number | bigint; softcap?: number; return_softmax?: boolean; gen_?: Argument | null }): Tensor;
  };
  varlen_fwd: {
    (q: Tensor, k: Tensor, v: Tensor, out_: Tensor | null, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor, seqused_k_: Tensor | null, leftpad_k_: Tensor | null, block_table_: Tensor | null, alibi_slopes_: Tensor | null, max_seqlen_q: number | bigint, max_seqlen_k: number | bigint, p_dropout?: number, softmax_scale?: number, zero_tensors?: boolean, is_causal?: boolean, window_size_left?: number | bigint, window_size_right?: number | bigint, softcap?: number, return_softmax?: boolean, gen_?: Argument | null): [Tensor, Tensor, Tensor, Tensor];
    (q: Tensor, k: Tensor, v: Tensor, named: { out_?: Tensor | null; out?: Tensor | null; cu_seqlens_q: Tensor; cu_seqlens_k: Tensor; seqused_k_?: Tensor | null; leftpad_k_?: Tensor | null; block_table_?: Tensor | null; alibi_slopes_?: Tensor | null; alibi_slopes?: Tensor | null; max_seqlen_q: number | bigint; max_seqlen_k: number | bigint; p_dropout?: number; softmax_scale?: number; scale?: number; zero_tensors?: boolean; is_causal?: boolean; causal?: boolean; window_size_left?: number | bigint; window_size_right?: number | bigint; softcap?: number; return_softmax?: boolean; gen_?: Argument | null }): [Tensor, Tensor, Tensor, Tensor];
    run(q: Tensor, k: Tensor, v: Tensor, out_: Tensor | null, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor, seqused_k_: Tensor | null, leftpad_k_: Tensor | null, block_table_: Tensor | null, alibi_slopes_: Tensor | null, max_seqlen_q: number | bigint, max_seqlen_k: number | bigint, p_dropout?: number, softmax_scale?: number, zero_tensors?: boolean, is_causal?: boolean, window_size_left?: number | bigint, window_size_right?: number | bigint, softcap?: number, return_softmax?: boolean, gen_?: Argument | null): Tensor;
    run(q: Tensor, k: Tensor, v: Tensor, named: { out_?: Tensor | null; out?: Tensor | null; cu_seqlens_q: Tensor; cu_seqlens_k: Tensor; seqused_k_?: Tensor | null; leftpad_k_?: Tensor | null; block_table_?: Tensor | null; alibi_slopes_?: Tensor | null; alibi_slopes?: Tensor | null; max_seqlen_q: number | bigint; max_seqlen_k: number | bigint; p_dropout?: number; softmax_scale?: number; scale?: number; zero_tensors?: boolean; is_causal?: boolean; causal?: boolean; window_size_left?: number | bigint; window_size_right?: number | bigint; softcap?: number; return_softmax?: boolean; gen_?: Argument | null }): Tensor;
  };
  fwd_kvcache: {
    (q: Tensor, kcache: Tensor, vcache: Tensor, k_?: Tensor | null, v_?: Tensor | null, seqlens_k_?: Tensor | null, rotary_cos_?: Tensor | null, rotary_sin_?: Tensor | null, cache_batch_idx_?: Tensor | null, leftpad_k_?: Tensor | null, block_table_?: Tensor | null, alibi_slopes_?: Tensor | null, out_?: Tensor | null, softmax_scale?: number, is_causal?: boolean, window_size_left?: number | bigint, window_size_right?: number | bigint, softcap?: number, is_rotary_interleaved?: boolean, num_splits?: number | bigint): [Tensor, Tensor];
    (q: Tensor, kcache: Tensor, vcache: Tensor, named?: { k_?: Tensor | null; v_?: Tensor | null; seqlens_k_?: Tensor | null; rotary_cos_?: Tensor | null; rotary_sin_?: Tensor | null; cache_batch_idx_?: Tensor | null; leftpad_k_?: Tensor | null; block_table_?: Tensor | null; alibi_slopes_?: Tensor | null; alibi_slopes?: Tensor | null; out_?: Tensor | null; out?: Tensor | null; softmax_scale?: number; scale?: number; is_causal?: boolean; causal?: boolean; window_size_left?: number | bigint; window_size_right?: number | bigint; softcap?: number; is_rotary_interleaved?: boolean; num_splits?: number | bigint }): [Tensor, Tensor];
    run(q: Tensor, kcache: Tensor, vcache: Tensor, k_?: Tensor | null, v_?: Tensor | null, seqlens_k_?: Tensor | null, rotary_cos_?: Tensor | null, rotary_sin_?: Tensor | null, cache_batch_idx_?: Tensor | null, leftpad_k_?: Tensor | null, block_table_?: Tensor | null, alibi_slopes_?: Tensor | null, out_?: Tensor | null, softmax_scale?: number, is_causal?: boolean, window_size_left?: number | bigint, window_size_right?: number | bigint, softcap?: number, is_rotary_interleaved?: boolean, num_splits?: number | bigint): Tensor;
    run(q: Tensor, kcache: Tensor, vcache: Tensor, named?: { k_?: Tensor | null; v_?: Tensor | null; seqlens_k_?: Tensor | null; rotary_cos_?: Tensor | null; rotary_sin_?: Tensor | null; cache_batch_idx_?: Tensor | null; leftpad_k_?: Tensor | null; block_table_?: Tensor | null; alibi_slopes_?: Tensor | null; alibi_slopes?: Tensor | null; out_?: Tensor | null; out?: Tensor | null; softmax_scale?: number; scale?: number; is_causal?: boolean; causal?: boolean; window_size_left?: number | bigint; window_size_right?: number | bigint; softcap?: number; is_rotary_interleaved?: boolean; num_splits?: number | bigint }): Tensor;
  };
}

// prettier-ignore
export interface FlashAttn3Ops {
  fwd: {
    (q: Tensor, k: Tensor, v: Tensor, k_new?: Tensor | null, v_new?: Tensor | null, q_v?: Tensor | null, out?: Tensor | null, cu_seqlens_q?: Tensor | null, cu_seqlens_k?: Tensor | null, cu_seqlens_k_new?: Tensor | null, seqused_q?: Tensor | null, seqused_k?: Tensor | null, max_seqlen_q?: number | bigint | null, max_seqlen_k?: number | bigint | null, page_table?: Tensor | null, kv_batch_idx?: Tensor | null, leftpad_k?: Tensor | null, rotary_cos?: Tensor | null, rotary_sin?: Tensor | null, seqlens_rotary?: Tensor | null, q_descale?: Tensor | null, k_descale?: Tensor | null, v_descale?: Tensor | null, softmax_scale?: number | null, is_causal?: boolean, window_size_left?: number | bigint, window_size_right?: number | bigint, attention_chunk?: number | bigint, softcap?: number, is_rotary_interleaved?: boolean, scheduler_metadata?: Tensor | null, num_splits?: number | bigint, pack_gqa?: boolean | null, sm_margin?: number | bigint): [Tensor, Tensor, Tensor, Tensor];
    (q: Tensor, k: Tensor, v: Tensor, named?: { k_new?: Tensor | null; v_new?: Tensor | null; q_v?: Tensor | null; out?: Tensor | null; cu_seqlens_q?: Tensor | null; cu_seqlens_k?: Tensor | null; cu_seqlens_k_new?: Tensor | null; seqused_q?: Tensor | null; seqused_k?: Tensor | null; max_seqlen_q?: number | bigint | null; max_seqlen_k?: number | bigint | null; page_table?: Tensor | null; kv_batch_idx?: Tensor | null; leftpad_k?: Tensor | null; rotary_cos?: Tensor | null; rotary_sin?: Tensor | null; seqlens_rotary?: Tensor | null; q_descale?: Tensor | null; k_descale?: Tensor | null; v_descale?: Tensor | null; softmax_scale?: number | null; scale?: number | null; is_causal?: boolean; causal?: boolean; window_size_left?: number | bigint; window_size_right?: number | bigint; attention_chunk?: number | bigint; softcap?: number; is_rotary_interleaved?: boolean; scheduler_metadata?: Tensor | null; num_splits?: number | bigint; pack_gqa?: boolean | null; sm_margin?: number | bigint }): [Tensor, Tensor, Tensor, Tensor];
    run(q: Tensor, k: Tensor, v: Tensor, k_new?: Tensor | null, v_new?: Tensor | null, q_v?: Tensor | null, out?: Tensor | null, cu_seqlens_q?: Tensor | null, cu_seqlens_k?: Tensor | null, cu_seqlens_k_new?: Tensor | null, seqused_q?: Tensor | null, seqused_k?: Tensor | null, max_seqlen_q?: number | bigint | null, max_seqlen_k?: number | bigint | null, page_table?: Tensor | null, kv_batch_idx?: Tensor | null, leftpad_k?: Tensor | null, rotary_cos?: Tensor | null, rotary_sin?: Tensor | null, seqlens_rotary?: Tensor | null, q_descale?: Tensor | null, k_descale?: Tensor | null, v_descale?: Tensor | null, softmax_scale?: number | null, is_causal?: boolean, window_size_left?: number | bigint, window_size_right?: number | bigint, attention_chunk?: number | bigint, softcap?: number, is_rotary_interleaved?: boolean, scheduler_metadata?: Tensor | null, num_splits?: number | bigint, pack_gqa?: boolean | null, sm_margin?: number | bigint): Tensor;
    run(q: Tensor, k: Tensor, v: Tensor, named?: { k_new?: Tensor | null; v_new?: Tensor | null; q_v?: Tensor | null; out?: Tensor | null; cu_seqlens_q?: Tensor | null; cu_seqlens_k?: Tensor | null; cu_seqlens_k_new?: Tensor | null; seqused_q?: Tensor | null; seqused_k?: Tensor | null; max_seqlen_q?: number | bigint | null; max_seqlen_k?: number | bigint | null; page_table?: Tensor | null; kv_batch_idx?: Tensor | null; leftpad_k?: Tensor | null; rotary_cos?: Tensor | null; rotary_sin?: Tensor | null; seqlens_rotary?: Tensor | null; q_descale?: Tensor | null; k_descale?: Tensor | null; v_descale?: Tensor | null; softmax_scale?: number | null; scale?: number | null; is_causal?: boolean; causal?: boolean; window_size_left?: number | bigint; window_size_right?: number | bigint; attention_chunk?: number | bigint; softcap?: number; is_rotary_interleaved?: boolean; scheduler_metadata?: Tensor | null; num_splits?: number | bigint; pack_gqa?: boolean | null; sm_margin?: number | bigint }): Tensor;
  };
}

// prettier-ignore
export interface FlashMlaOps {
  dense_decode_fwd: {
    (q: Tensor, kcache: Tensor, head_size_v: number | bigint, seqlens_k: Tensor, block_table: Tensor, softmax_scale?: number, is_causal?: boolean, tile_scheduler_metadata?: Tensor | null, num_splits?: Tensor | null): [Tensor, Tensor, Tensor, Tensor];
    (q: Tensor, kcache: Tensor, named: { head_size_v?: number | bigint; seqlens_k: Tensor; block_table: Tensor; softmax_scale?: number; scale?: number; is_causal?: boolean; causal?: boolean; tile_scheduler_metadata?: Tensor | null; num_splits?: Tensor | null }): [Tensor, Tensor, Tensor, Tensor];
    run(q: Tensor, kcache: Tensor, head_size_v: number | bigint, seqlens_k: Tensor, block_table: Tensor, softmax_scale?: number, is_causal?: boolean, tile_scheduler_metadata?: Tensor | null, num_splits?: Tensor | null): [Tensor, Tensor, Tensor, Tensor];
    run(q: Tensor, kcache: Tensor, named: { head_size_v?: number | bigint; seqlens_k: Tensor; block_table: Tensor; softmax_scale?: number; scale?: number; is_causal?: boolean; causal?: boolean; tile_scheduler_metadata?: Tensor | null; num_splits?: Tensor | null }): [Tensor, Tensor, Tensor, Tensor];
  };
  sparse_decode_fwd: {
    (q: Tensor, kv: Tensor, indices: Tensor, topk_length?: Tensor | null, attn_sink?: Tensor | null, tile_scheduler_metadata?: Tensor | null, num_splits?: Tensor | null, extra_kv?: Tensor | null, extra_indices?: Tensor | null, extra_topk_length?: Tensor | null, d_v?: number | bigint, sm_scale?: number): [Tensor, Tensor, Tensor, Tensor];
    (q: Tensor, kv: Tensor, indices: Tensor, named?: { topk_length?: Tensor | null; attn_sink?: Tensor | null; tile_scheduler_metadata?: Tensor | null; num_splits?: Tensor | null; extra_kv?: Tensor | null; extra_indices?: Tensor | null; extra_topk_length?: Tensor | null; d_v?: number | bigint; sm_scale?: number; scale?: number }): [Tensor, Tensor, Tensor, Tensor];
    run(q: Tensor, kv: Tensor, indices: Tensor, topk_length?: Tensor | null, attn_sink?: Tensor | null, tile_scheduler_metadata?: Tensor | null, num_splits?: Tensor | null, extra_kv?: Tensor | null, extra_indices?: Tensor | null, extra_topk_length?: Tensor | null, d_v?: number | bigint, sm_scale?: number): [Tensor, Tensor, Tensor, Tensor];
    run(q: Tensor, kv: Tensor, indices: Tensor, named?: { topk_length?: Tensor | null; attn_sink?: Tensor | null; tile_scheduler_metadata?: Tensor | null; num_splits?: Tensor | null; extra_kv?: Tensor | null; extra_indices?: Tensor | null; extra_topk_length?: Tensor | null; d_v?: number | bigint; sm_scale?: number; scale?: number }): [Tensor, Tensor, Tensor, Tensor];
  };
  sparse_prefill_fwd: {
    (q: Tensor, kv: Tensor, indices: Tensor, sm_scale?: number, d_v?: number | bigint, attn_sink?: Tensor | null, topk_length?: Tensor | null): Tensor[];
    (q: Tensor, kv: Tensor, indices: Tensor, named?: { sm_scale?: number; scale?: number; d_v?: number | bigint; attn_sink?: Tensor | null; topk_length?: Tensor | null }): Tensor[];
    run(q: Tensor, kv: Tensor, indices: Tensor, sm_scale?: number, d_v?: number | bigint, attn_sink?: Tensor | null, topk_length?: Tensor | null): Tensor[];
    run(q: Tensor, kv: Tensor, indices: Tensor, named?: { sm_scale?: number; scale?: number; d_v?: number | bigint; attn_sink?: Tensor | null; topk_length?: Tensor | null }): Tensor[];
  };
}

// prettier-ignore
export interface LayerNormOps {
  dropout_add_ln_fwd: {
    (input: Tensor, gamma: Tensor, beta?: Tensor | null, rowscale?: Tensor | null, colscale?: Tensor | null, x0_subset?: Tensor | null, z_subset?: Tensor | null, dropout_p?: number, epsilon?: number, rowscale_const?: number, z_numrows?: number | bigint, gen?: Argument | null, residual_in_fp32?: boolean, is_rms_norm?: boolean): Tensor[];
    (input: Tensor, gamma: Tensor, named?: { beta?: Tensor | null; rowscale?: Tensor | null; colscale?: Tensor | null; x0_subset?: Tensor | null; z_subset?: Tensor | null; dropout_p?: number; epsilon?: number; rowscale_const?: number; z_numrows?: number | bigint; gen?: Argument | null; residual_in_fp32?: boolean; is_rms_norm?: boolean }): Tensor[];
    run(input: Tensor, gamma: Tensor, beta?: Tensor | null, rowscale?: Tensor | null, colscale?: Tensor | null, x0_subset?: Tensor | null, z_subset?: Tensor | null, dropout_p?: number, epsilon?: number, rowscale_const?: number, z_numrows?: number | bigint, gen?: Argument | null, residual_in_fp32?: boolean, is_rms_norm?: boolean): Tensor;
    run(input: Tensor, gamma: Tensor, named?: { beta?: Tensor | null; rowscale?: Tensor | null; colscale?: Tensor | null; x0_subset?: Tensor | null; z_subset?: Tensor | null; dropout_p?: number; epsilon?: number; rowscale_const?: number; z_numrows?: number | bigint; gen?: Argument | null; residual_in_fp32?: boolean; is_rms_norm?: boolean }): Tensor;
  };
  dropout_add_ln_parallel_residual_fwd: {
    (input: Tensor, x1: Tensor | null, residual: Tensor | null, gamma0: Tensor, beta0?: Tensor | null, gamma1?: Tensor | null, beta1?: Tensor | null, dropout_p?: number, epsilon?: number, gen?: Argument | null, residual_in_fp32?: boolean, is_rms_norm?: boolean): Tensor[];
    (input: Tensor, named: { x1?: Tensor | null; residual?: Tensor | null; gamma0: Tensor; beta0?: Tensor | null; gamma1?: Tensor | null; beta1?: Tensor | null; dropout_p?: number; epsilon?: number; gen?: Argument | null; residual_in_fp32?: boolean; is_rms_norm?: boolean }): Tensor[];
    run(input: Tensor, x1: Tensor | null, residual: Tensor | null, gamma0: Tensor, beta0?: Tensor | null, gamma1?: Tensor | null, beta1?: Tensor | null, dropout_p?: number, epsilon?: number, gen?: Argument | null, residual_in_fp32?: boolean, is_rms_norm?: boolean): Tensor[];
    run(input: Tensor, named: { x1?: Tensor | null; residual?: Tensor | null; gamma0: Tensor; beta0?: Tensor | null; gamma1?: Tensor | null; beta1?: Tensor | null; dropout_p?: number; epsilon?: number; gen?: Argument | null; residual_in_fp32?: boolean; is_rms_norm?: boolean }): Tensor[];
  };
}

// prettier-ignore
export interface MambaSsmOps {
  selective_scan_fn: {
    (u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D?: Tensor | null, z?: Tensor | null, delta_bias?: Tensor | null, delta_softplus?: boolean, last_state_out?: Tensor | null): Tensor;
    (u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, named?: { D?: Tensor | null; z?: Tensor | null; delta_bias?: Tensor | null; delta_softplus?: boolean; last_state_out?: Tensor | null }): Tensor;
    run(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D?: Tensor | null, z?: Tensor | null, delta_bias?: Tensor | null, delta_softplus?: boolean, last_state_out?: Tensor | null): Tensor;
    run(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, named?: { D?: Tensor | null; z?: Tensor | null; delta_bias?: Tensor | null; delta_softplus?: boolean; last_state_out?: Tensor | null }): Tensor;
  };
  causal_conv1d_fwd: {
    (x: Tensor, weight: Tensor, bias: Tensor | null, seq_idx: Tensor | null, initial_states: Tensor | null, out: Tensor, final_states_out?: Tensor | null, silu_activation?: boolean): void;
    (x: Tensor, weight: Tensor, named: { bias?: Tensor | null; seq_idx?: Tensor | null; initial_states?: Tensor | null; out: Tensor; final_states_out?: Tensor | null; silu_activation?: boolean; silu?: boolean }): void;
    run(x: Tensor, weight: Tensor, bias?: Tensor | null, seq_idx?: Tensor | null, initial_states?: Tensor | null, final_states_out?: Tensor | null, silu_activation?: boolean): Tensor;
    run(x: Tensor, weight: Tensor, named?: { bias?: Tensor | null; seq_idx?: Tensor | null; initial_states?: Tensor | null; final_states_out?: Tensor | null; silu_activation?: boolean; silu?: boolean; out?: Tensor }): Tensor;
  };
  causal_conv1d_update: {
    (x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | null, out: Tensor, silu_activation?: boolean, cache_seqlens?: Tensor | null, conv_state_indices?: Tensor | null): void;
    (x: Tensor, conv_state: Tensor, weight: Tensor, named: { bias?: Tensor | null; out: Tensor; silu_activation?: boolean; silu?: boolean; cache_seqlens?: Tensor | null; conv_state_indices?: Tensor | null }): void;
    run(x: Tensor, conv_state: Tensor, weight: Tensor, bias?: Tensor | null, silu_activation?: boolean, cache_seqlens?: Tensor | null, conv_state_indices?: Tensor | null): Tensor;
    run(x: Tensor, conv_state: Tensor, weight: Tensor, named?: { bias?: Tensor | null; silu_activation?: boolean; silu?: boolean; cache_seqlens?: Tensor | null; conv_state_indices?: Tensor | null; out?: Tensor }): Tensor;
  };
  selective_scan_fwd: {
    (u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D_?: Tensor | null, z_?: Tensor | null, delta_bias_?: Tensor | null, delta_softplus?: boolean): Tensor[];
    (u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, named?: { D_?: Tensor | null; z_?: Tensor | null; delta_bias_?: Tensor | null; delta_softplus?: boolean }): Tensor[];
    run(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D_?: Tensor | null, z_?: Tensor | null, delta_bias_?: Tensor | null, delta_softplus?: boolean): Tensor[];
    run(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, named?: { D_?: Tensor | null; z_?: Tensor | null; delta_bias_?: Tensor | null; delta_softplus?: boolean }): Tensor[];
  };
}

// prettier-ignore
export interface MegablocksOps {
  sort: {
    (x: Tensor, end_bit: number | bigint, x_out: Tensor, iota_out: Tensor): Tensor;
    run(x: Tensor, end_bit: number | bigint, named?: { x_out?: Tensor; iota_out?: Tensor }): [Tensor, Tensor];
  };
  histogram: {
    (x: Tensor, num_bins: number | bigint): Tensor;
    run(x: Tensor, num_bins: number | bigint): Tensor;
  };
  exclusive_cumsum: {
    (x: Tensor, dim: number | bigint, out: Tensor): Tensor;
    (x: Tensor, named: { dim?: number | bigint; out: Tensor }): Tensor;
    run(x: Tensor, dim?: number | bigint): Tensor;
    run(x: Tensor, named?: { dim?: number | bigint; out?: Tensor }): Tensor;
  };
  inclusive_cumsum: MegablocksOps["exclusive_cumsum"];
}

// prettier-ignore
export interface MraOps {
  index_max: {
    (index_vals: Tensor, indices: Tensor, A_num_block: number | bigint, B_num_block: number | bigint): Tensor[];
    run(index_vals: Tensor, indices: Tensor, A_num_block: number | bigint, B_num_block: number | bigint): Tensor[];
  };
  mm_to_sparse: {
    (dense_A: Tensor, dense_B: Tensor, indices: Tensor): Tensor;
    run(dense_A: Tensor, dense_B: Tensor, indices: Tensor): Tensor;
  };
  sparse_dense_mm: {
    (sparse_A: Tensor, indices: Tensor, dense_B: Tensor, A_num_block: number | bigint): Tensor;
    run(sparse_A: Tensor, indices: Tensor, dense_B: Tensor, A_num_block: number | bigint): Tensor;
  };
  reduce_sum: {
    (sparse_A: Tensor, indices: Tensor, A_num_block: number | bigint, B_num_block: number | bigint): Tensor;
    run(sparse_A: Tensor, indices: Tensor, A_num_block: number | bigint, B_num_block: number | bigint): Tensor;
  };
  scatter: {
    (dense_A: Tensor, indices: Tensor, B_num_block: number | bigint): Tensor;
    run(dense_A: Tensor, indices: Tensor, B_num_block: number | bigint): Tensor;
  };
}

// prettier-ignore
export interface Nvfp4GemmOps {
  pack: {
    (w: Tensor): [Tensor, Tensor, Tensor, Tensor];
    run(w: Tensor): [Tensor, Tensor, Tensor, Tensor];
  };
  gemm: {
    (x: Tensor, qweight: Tensor, sf: Tensor, global_scale: Tensor, sf_rowmajor?: Tensor | null): Tensor;
    (x: Tensor, qweight: Tensor, sf: Tensor, global_scale: Tensor, named?: { sf_rowmajor?: Tensor | null }): Tensor;
    run(x: Tensor, qweight: Tensor, sf: Tensor, global_scale: Tensor, sf_rowmajor?: Tensor | null): Tensor;
    run(x: Tensor, qweight: Tensor, sf: Tensor, global_scale: Tensor, named?: { sf_rowmajor?: Tensor | null }): Tensor;
  };
  scaled_fp4_quant: {
    (input: Tensor, input_global_scale: Tensor, is_sf_swizzled_layout?: boolean): [Tensor, Tensor];
    (input: Tensor, input_global_scale: Tensor, named?: { is_sf_swizzled_layout?: boolean }): [Tensor, Tensor];
    run(input: Tensor, input_global_scale: Tensor, is_sf_swizzled_layout?: boolean): [Tensor, Tensor];
    run(input: Tensor, input_global_scale: Tensor, named?: { is_sf_swizzled_layout?: boolean }): [Tensor, Tensor];
  };
  cutlass_scaled_fp4_mm: {
    (a: Tensor, b: Tensor, a_sf: Tensor, b_sf: Tensor, alpha: Tensor): Tensor;
    run(a: Tensor, b: Tensor, a_sf: Tensor, b_sf: Tensor, alpha: Tensor): Tensor;
  };
  nvfp4_gemv: {
    (a: Tensor, b: Tensor, b_sf: Tensor, alpha: Tensor): Tensor;
    run(a: Tensor, b: Tensor, b_sf: Tensor, alpha: Tensor): Tensor;
  };
  nvfp4_gemv_swiglu: Nvfp4GemmOps["nvfp4_gemv"];
  nvfp4_gemv_gated: {
    (a: Tensor, g: Tensor, b: Tensor, b_sf: Tensor, alpha: Tensor): Tensor;
    run(a: Tensor, g: Tensor, b: Tensor, b_sf: Tensor, alpha: Tensor): Tensor;
  };
}

// prettier-ignore
export interface PagedAttentionOps {
  paged_attention_v1: {
    (out: Tensor, query: Tensor, key_cache: Tensor, value_cache: Tensor, num_kv_heads: number | bigint, scale: number, block_tables: Tensor, seq_lens: Tensor, block_size: number | bigint, max_seq_len: number | bigint, alibi_slopes: Tensor | null, kv_cache_dtype: string, k_scale: Tensor, v_scale: Tensor, tp_rank?: number | bigint, blocksparse_local_blocks?: number | bigint, blocksparse_vert_stride?: number | bigint, blocksparse_block_size?: number | bigint, blocksparse_head_sliding_step?: number | bigint): void;
    (out: Tensor, query: Tensor, key_cache: Tensor, value_cache: Tensor, named: { num_kv_heads?: number | bigint; scale?: number; block_tables: Tensor; seq_lens: Tensor; block_size?: number | bigint; max_seq_len: number | bigint; alibi_slopes?: Tensor | null; kv_cache_dtype?: string; k_scale: Tensor; v_scale: Tensor; tp_rank?: number | bigint; blocksparse_local_blocks?: number | bigint; blocksparse_vert_stride?: number | bigint; blocksparse_block_size?: number | bigint; blocksparse_head_sliding_step?: number | bigint }): void;
    run(query: Tensor, key_cache: Tensor, value_cache: Tensor, num_kv_heads: number | bigint, scale: number, block_tables: Tensor, seq_lens: Tensor, block_size: number | bigint, max_seq_len: number | bigint, alibi_slopes: Tensor | null, kv_cache_dtype: string, k_scale: Tensor, v_scale: Tensor, tp_rank?: number | bigint, blocksparse_local_blocks?: number | bigint, blocksparse_vert_stride?: number | bigint, blocksparse_block_size?: number | bigint, blocksparse_head_sliding_step?: number | bigint): Tensor;
    run(query: Tensor, key_cache: Tensor, value_cache: Tensor, named: { num_kv_heads?: number | bigint; scale?: number; block_tables: Tensor; seq_lens: Tensor; block_size?: number | bigint; max_seq_len: number | bigint; alibi_slopes?: Tensor | null; kv_cache_dtype?: string; k_scale: Tensor; v_scale: Tensor; tp_rank?: number | bigint; blocksparse_local_blocks?: number | bigint; blocksparse_vert_stride?: number | bigint; blocksparse_block_size?: number | bigint; blocksparse_head_sliding_step?: number | bigint; out?: Tensor }): Tensor;
  };
  paged_attention_v2: {
    (out: Tensor, exp_sums: Tensor, max_logits: Tensor, tmp_out: Tensor, query: Tensor, key_cache: Tensor, value_cache: Tensor, num_kv_heads: number | bigint, scale: number, block_tables: Tensor, seq_lens: Tensor, block_size: number | bigint, max_seq_len: number | bigint, alibi_slopes: Tensor | null, kv_cache_dtype: string, k_scale: Tensor, v_scale: Tensor, tp_rank?: number | bigint, blocksparse_local_blocks?: number | bigint, blocksparse_vert_stride?: number | bigint, blocksparse_block_size?: number | bigint, blocksparse_head_sliding_step?: number | bigint): void;
    (out: Tensor, exp_sums: Tensor, max_logits: Tensor, tmp_out: Tensor, query: Tensor, key_cache: Tensor, value_cache: Tensor, named: { num_kv_heads?: number | bigint; scale?: number; block_tables: Tensor; seq_lens: Tensor; block_size?: number | bigint; max_seq_len: number | bigint; alibi_slopes?: Tensor | null; kv_cache_dtype?: string; k_scale: Tensor; v_scale: Tensor; tp_rank?: number | bigint; blocksparse_local_blocks?: number | bigint; blocksparse_vert_stride?: number | bigint; blocksparse_block_size?: number | bigint; blocksparse_head_sliding_step?: number | bigint }): void;
    run(query: Tensor, key_cache: Tensor, value_cache: Tensor, num_kv_heads: number | bigint, scale: number, block_tables: Tensor, seq_lens: Tensor, block_size: number | bigint, max_seq_len: number | bigint, alibi_slopes: Tensor | null, kv_cache_dtype: string, k_scale: Tensor, v_scale: Tensor, tp_rank?: number | bigint, blocksparse_local_blocks?: number | bigint, blocksparse_vert_stride?: number | bigint, blocksparse_block_size?: number | bigint, blocksparse_head_sliding_step?: number | bigint): Tensor;
    run(query: Tensor, key_cache: Tensor, value_cache: Tensor, named: { num_kv_heads?: number | bigint; scale?: number; block_tables: Tensor; seq_lens: Tensor; block_size?: number | bigint; max_seq_len: number | bigint; alibi_slopes?: Tensor | null; kv_cache_dtype?: string; k_scale: Tensor; v_scale: Tensor; tp_rank?: number | bigint; blocksparse_local_blocks?: number | bigint; blocksparse_vert_stride?: number | bigint; blocksparse_block_size?: number | bigint; blocksparse_head_sliding_step?: number | bigint; out?: Tensor; exp_sums?: Tensor; max_logits?: Tensor; tmp_out?: Tensor }): Tensor;
  };
  reshape_and_cache: {
    (key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor, kv_cache_dtype: string, k_scale: Tensor, v_scale: Tensor): void;
    (key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor, named: { kv_cache_dtype?: string; k_scale: Tensor; v_scale: Tensor }): void;
    run(key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor, kv_cache_dtype: string, k_scale: Tensor, v_scale: Tensor): void;
    run(key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor, named: { kv_cache_dtype?: string; k_scale: Tensor; v_scale: Tensor }): void;
  };
  reshape_and_cache_flash: PagedAttentionOps["reshape_and_cache"];
  swap_blocks: {
    (src: Tensor, dst: Tensor, block_mapping: Tensor): void;
    run(src: Tensor, dst: Tensor, block_mapping: Tensor): void;
  };
}

// prettier-ignore
export interface PunicaSgmvOps {
  add_lora_sgmv_cutlass: {
    (y: Tensor, x: Tensor, wa: ReadonlyArray<Tensor>, wb: ReadonlyArray<Tensor>, s_start: Tensor, s_end: Tensor, layer_idx: number | bigint, lora_rank: number | bigint): Tensor;
    run(y: Tensor, x: Tensor, wa: ReadonlyArray<Tensor>, wb: ReadonlyArray<Tensor>, s_start: Tensor, s_end: Tensor, layer_idx: number | bigint, lora_rank: number | bigint): Tensor;
  };
  add_lora_a_bgmv: {
    (y: Tensor, x: Tensor, weights: ReadonlyArray<Tensor>, indices: Tensor, layer_idx: number | bigint): Tensor;
    run(y: Tensor, x: Tensor, weights: ReadonlyArray<Tensor>, indices: Tensor, layer_idx: number | bigint): Tensor;
  };
  add_lora_b_bgmv: PunicaSgmvOps["add_lora_a_bgmv"];
  sgmv_shrink: {
    (y: Tensor, x: Tensor, w_ptr: Tensor, s_start: Tensor, s_end: Tensor, tmp: Tensor, layer_idx?: number | bigint): void;
    (y: Tensor, x: Tensor, w_ptr: Tensor, s_start: Tensor, s_end: Tensor, tmp: Tensor, named?: { layer_idx?: number | bigint }): void;
    run(y: Tensor, x: Tensor, w_ptr: Tensor, s_start: Tensor, s_end: Tensor, layer_idx?: number | bigint): void;
    run(y: Tensor, x: Tensor, w_ptr: Tensor, s_start: Tensor, s_end: Tensor, named?: { layer_idx?: number | bigint; tmp?: Tensor }): void;
  };
  sgmv_cutlass: PunicaSgmvOps["sgmv_shrink"];
  dispatch_bgmv: {
    (y: Tensor, x: Tensor, w_ptr: Tensor, indices: Tensor, layer_indices?: number | bigint, scale?: number): void;
    (y: Tensor, x: Tensor, w_ptr: Tensor, indices: Tensor, named?: { layer_indices?: number | bigint; layer_idx?: number | bigint; scale?: number }): void;
    run(y: Tensor, x: Tensor, w_ptr: Tensor, indices: Tensor, layer_indices?: number | bigint, scale?: number): void;
    run(y: Tensor, x: Tensor, w_ptr: Tensor, indices: Tensor, named?: { layer_indices?: number | bigint; layer_idx?: number | bigint; scale?: number }): void;
  };
}

// prettier-ignore
export interface QuantizationEetqOps {
  w8_a16_gemm: {
    (input: Tensor, weight: Tensor, scale: Tensor): Tensor;
    run(input: Tensor, weight: Tensor, scale: Tensor): Tensor;
  };
  w8_a16_gemm_: {
    (input: Tensor, weight: Tensor, scale: Tensor, output: Tensor, m?: number | bigint, n?: number | bigint, k?: number | bigint): Tensor;
    (input: Tensor, weight: Tensor, scale: Tensor, output: Tensor, named?: { m?: number | bigint; n?: number | bigint; k?: number | bigint }): Tensor;
    run(input: Tensor, weight: Tensor, scale: Tensor, m?: number | bigint, n?: number | bigint, k?: number | bigint): Tensor;
    run(input: Tensor, weight: Tensor, scale: Tensor, named?: { m?: number | bigint; n?: number | bigint; k?: number | bigint; output?: Tensor }): Tensor;
  };
  quant_weights: {
    (origin_weight: Tensor, quant_type?: DType, return_unprocessed_quantized_tensor?: boolean): Tensor[];
    (origin_weight: Tensor, named?: { quant_type?: DType; return_unprocessed_quantized_tensor?: boolean }): Tensor[];
    run(origin_weight: Tensor, quant_type?: DType, return_unprocessed_quantized_tensor?: boolean): Tensor[];
    run(origin_weight: Tensor, named?: { quant_type?: DType; return_unprocessed_quantized_tensor?: boolean }): Tensor[];
  };
}

// prettier-ignore
export interface ReluOps {
  relu: {
    (out: Tensor, input: Tensor): void;
    run(input: Tensor, named?: { out?: Tensor }): Tensor;
  };
}

// prettier-ignore
export interface RotaryOps {
  apply_rotary: {
    (x1: Tensor, x2: Tensor, cos: Tensor, sin: Tensor, out1: Tensor, out2: Tensor, conj?: boolean): void;
    (x1: Tensor, x2: Tensor, cos: Tensor, sin: Tensor, out1: Tensor, out2: Tensor, named?: { conj?: boolean }): void;
    run(x1: Tensor, x2: Tensor, cos: Tensor, sin: Tensor, conj?: boolean): [Tensor, Tensor];
    run(x1: Tensor, x2: Tensor, cos: Tensor, sin: Tensor, named?: { conj?: boolean; out1?: Tensor; out2?: Tensor }): [Tensor, Tensor];
  };
}

// prettier-ignore
export interface RwkvOps {
  forward: {
    (w: Tensor, u: Tensor, k: Tensor, v: Tensor, y: Tensor): void;
    run(w: Tensor, u: Tensor, k: Tensor, v: Tensor, named?: { y?: Tensor }): Tensor;
  };
  forward_with_state: {
    (w: Tensor, u: Tensor, k: Tensor, v: Tensor, y: Tensor, s: Tensor): void;
    run(w: Tensor, u: Tensor, k: Tensor, v: Tensor, s: Tensor, named?: { y?: Tensor }): Tensor;
  };
  backward: {
    (w: Tensor, u: Tensor, k: Tensor, v: Tensor, y: Tensor, gy: Tensor, gw: Tensor, gu: Tensor, gk: Tensor, gv: Tensor): void;
    run(w: Tensor, u: Tensor, k: Tensor, v: Tensor, y: Tensor, gy: Tensor, named?: { gw?: Tensor; gu?: Tensor; gk?: Tensor; gv?: Tensor }): [Tensor, Tensor, Tensor, Tensor];
  };
  forward_bf16: RwkvOps["forward"];
  forward_with_state_bf16: RwkvOps["forward_with_state"];
  backward_bf16: RwkvOps["backward"];
}

// prettier-ignore
export interface SglFlashAttn3Ops {
  fwd: {
    (q: Tensor, k: Tensor, v: Tensor, k_new?: Tensor | null, v_new?: Tensor | null, q_v?: Tensor | null, out?: Tensor | null, cu_seqlens_q?: Tensor | null, cu_seqlens_k?: Tensor | null, cu_seqlens_k_new?: Tensor | null, seqused_q?: Tensor | null, seqused_k?: Tensor | null, max_seqlen_q?: number | bigint | null, max_seqlen_k?: number | bigint | null, page_table?: Tensor | null, kv_batch_idx?: Tensor | null, leftpad_k?: Tensor | null, rotary_cos?: Tensor | null, rotary_sin?: Tensor | null, seqlens_rotary?: Tensor | null, q_descale?: Tensor | null, k_descale?: Tensor | null, v_descale?: Tensor | null, softmax_scale?: number | null, is_causal?: boolean, window_size_left?: number | bigint, window_size_right?: number | bigint, attention_chunk?: number | bigint, softcap?: number, is_rotary_interleaved?: boolean, scheduler_metadata?: Tensor | null, num_splits?: number | bigint, pack_gqa?: boolean | null, sm_margin?: number | bigint, sinks?: Tensor | null): [Tensor, Tensor, Tensor, Tensor];
    (q: Tensor, k: Tensor, v: Tensor, named?: { k_new?: Tensor | null; v_new?: Tensor | null; q_v?: Tensor | null; out?: Tensor | null; cu_seqlens_q?: Tensor | null; cu_seqlens_k?: Tensor | null; cu_seqlens_k_new?: Tensor | null; seqused_q?: Tensor | null; seqused_k?: Tensor | null; max_seqlen_q?: number | bigint | null; max_seqlen_k?: number | bigint | null; page_table?: Tensor | null; kv_batch_idx?: Tensor | null; leftpad_k?: Tensor | null; rotary_cos?: Tensor | null; rotary_sin?: Tensor | null; seqlens_rotary?: Tensor | null; q_descale?: Tensor | null; k_descale?: Tensor | null; v_descale?: Tensor | null; softmax_scale?: number | null; scale?: number | null; is_causal?: boolean; causal?: boolean; window_size_left?: number | bigint; window_size_right?: number | bigint; attention_chunk?: number | bigint; softcap?: number; is_rotary_interleaved?: boolean; scheduler_metadata?: Tensor | null; num_splits?: number | bigint; pack_gqa?: boolean | null; sm_margin?: number | bigint; sinks?: Tensor | null }): [Tensor, Tensor, Tensor, Tensor];
    run(q: Tensor, k: Tensor, v: Tensor, k_new?: Tensor | null, v_new?: Tensor | null, q_v?: Tensor | null, out?: Tensor | null, cu_seqlens_q?: Tensor | null, cu_seqlens_k?: Tensor | null, cu_seqlens_k_new?: Tensor | null, seqused_q?: Tensor | null, seqused_k?: Tensor | null, max_seqlen_q?: number | bigint | null, max_seqlen_k?: number | bigint | null, page_table?: Tensor | null, kv_batch_idx?: Tensor | null, leftpad_k?: Tensor | null, rotary_cos?: Tensor | null, rotary_sin?: Tensor | null, seqlens_rotary?: Tensor | null, q_descale?: Tensor | null, k_descale?: Tensor | null, v_descale?: Tensor | null, softmax_scale?: number | null, is_causal?: boolean, window_size_left?: number | bigint, window_size_right?: number | bigint, attention_chunk?: number | bigint, softcap?: number, is_rotary_interleaved?: boolean, scheduler_metadata?: Tensor | null, num_splits?: number | bigint, pack_gqa?: boolean | null, sm_margin?: number | bigint, sinks?: Tensor | null): Tensor;
    run(q: Tensor, k: Tensor, v: Tensor, named?: { k_new?: Tensor | null; v_new?: Tensor | null; q_v?: Tensor | null; out?: Tensor | null; cu_seqlens_q?: Tensor | null; cu_seqlens_k?: Tensor | null; cu_seqlens_k_new?: Tensor | null; seqused_q?: Tensor | null; seqused_k?: Tensor | null; max_seqlen_q?: number | bigint | null; max_seqlen_k?: number | bigint | null; page_table?: Tensor | null; kv_batch_idx?: Tensor | null; leftpad_k?: Tensor | null; rotary_cos?: Tensor | null; rotary_sin?: Tensor | null; seqlens_rotary?: Tensor | null; q_descale?: Tensor | null; k_descale?: Tensor | null; v_descale?: Tensor | null; softmax_scale?: number | null; scale?: number | null; is_causal?: boolean; causal?: boolean; window_size_left?: number | bigint; window_size_right?: number | bigint; attention_chunk?: number | bigint; softcap?: number; is_rotary_interleaved?: boolean; scheduler_metadata?: Tensor | null; num_splits?: number | bigint; pack_gqa?: boolean | null; sm_margin?: number | bigint; sinks?: Tensor | null }): Tensor;
  };
}

// prettier-ignore
export interface TinygradRmsOps {
  tinygrad_rms_norm: {
    (out: Tensor, rms_inv: Tensor, input: Tensor, epsilon?: number): void;
    (out: Tensor, rms_inv: Tensor, input: Tensor, named?: { epsilon?: number }): void;
    run(input: Tensor, epsilon?: number): [Tensor, Tensor];
    run(input: Tensor, named?: { epsilon?: number; out?: Tensor; rms_inv?: Tensor }): [Tensor, Tensor];
  };
  tinygrad_rms_norm_inplace: {
    (out: Tensor, input: Tensor, epsilon?: number): void;
    (out: Tensor, input: Tensor, named?: { epsilon?: number }): void;
    run(input: Tensor, epsilon?: number): Tensor;
    run(input: Tensor, named?: { epsilon?: number; out?: Tensor }): Tensor;
  };
}

// prettier-ignore
export interface VllmFlashAttn3Ops {
  fwd: {
    (q: Tensor, k: Tensor, v: Tensor, k_new?: Tensor | null, v_new?: Tensor | null, q_v?: Tensor | null, out?: Tensor | null, cu_seqlens_q?: Tensor | null, cu_seqlens_k?: Tensor | null, cu_seqlens_k_new?: Tensor | null, seqused_q?: Tensor | null, seqused_k?: Tensor | null, max_seqlen_q?: number | bigint | null, max_seqlen_k?: number | bigint | null, page_table?: Tensor | null, kv_batch_idx?: Tensor | null, leftpad_k?: Tensor | null, rotary_cos?: Tensor | null, rotary_sin?: Tensor | null, seqlens_rotary?: Tensor | null, q_descale?: Tensor | null, k_descale?: Tensor | null, v_descale?: Tensor | null, softmax_scale?: number, is_causal?: boolean, window_size_left?: number | bigint, window_size_right?: number | bigint, softcap?: number, is_rotary_interleaved?: boolean, scheduler_metadata?: Tensor | null, num_splits?: number | bigint, pack_gqa?: boolean | null, sm_margin?: number | bigint, s_aux?: Tensor | null): [Tensor, Tensor, Tensor, Tensor];
    (q: Tensor, k: Tensor, v: Tensor, named?: { k_new?: Tensor | null; v_new?: Tensor | null; q_v?: Tensor | null; out?: Tensor | null; cu_seqlens_q?: Tensor | null; cu_seqlens_k?: Tensor | null; cu_seqlens_k_new?: Tensor | null; seqused_q?: Tensor | null; seqused_k?: Tensor | null; max_seqlen_q?: number | bigint | null; max_seqlen_k?: number | bigint | null; page_table?: Tensor | null; kv_batch_idx?: Tensor | null; leftpad_k?: Tensor | null; rotary_cos?: Tensor | null; rotary_sin?: Tensor | null; seqlens_rotary?: Tensor | null; q_descale?: Tensor | null; k_descale?: Tensor | null; v_descale?: Tensor | null; softmax_scale?: number; scale?: number; is_causal?: boolean; causal?: boolean; window_size_left?: number | bigint; window_size_right?: number | bigint; softcap?: number; is_rotary_interleaved?: boolean; scheduler_metadata?: Tensor | null; num_splits?: number | bigint; pack_gqa?: boolean | null; sm_margin?: number | bigint; s_aux?: Tensor | null }): [Tensor, Tensor, Tensor, Tensor];
    run(q: Tensor, k: Tensor, v: Tensor, k_new?: Tensor | null, v_new?: Tensor | null, q_v?: Tensor | null, out?: Tensor | null, cu_seqlens_q?: Tensor | null, cu_seqlens_k?: Tensor | null, cu_seqlens_k_new?: Tensor | null, seqused_q?: Tensor | null, seqused_k?: Tensor | null, max_seqlen_q?: number | bigint | null, max_seqlen_k?: number | bigint | null, page_table?: Tensor | null, kv_batch_idx?: Tensor | null, leftpad_k?: Tensor | null, rotary_cos?: Tensor | null, rotary_sin?: Tensor | null, seqlens_rotary?: Tensor | null, q_descale?: Tensor | null, k_descale?: Tensor | null, v_descale?: Tensor | null, softmax_scale?: number, is_causal?: boolean, window_size_left?: number | bigint, window_size_right?: number | bigint, softcap?: number, is_rotary_interleaved?: boolean, scheduler_metadata?: Tensor | null, num_splits?: number | bigint, pack_gqa?: boolean | null, sm_margin?: number | bigint, s_aux?: Tensor | null): Tensor;
    run(q: Tensor, k: Tensor, v: Tensor, named?: { k_new?: Tensor | null; v_new?: Tensor | null; q_v?: Tensor | null; out?: Tensor | null; cu_seqlens_q?: Tensor | null; cu_seqlens_k?: Tensor | null; cu_seqlens_k_new?: Tensor | null; seqused_q?: Tensor | null; seqused_k?: Tensor | null; max_seqlen_q?: number | bigint | null; max_seqlen_k?: number | bigint | null; page_table?: Tensor | null; kv_batch_idx?: Tensor | null; leftpad_k?: Tensor | null; rotary_cos?: Tensor | null; rotary_sin?: Tensor | null; seqlens_rotary?: Tensor | null; q_descale?: Tensor | null; k_descale?: Tensor | null; v_descale?: Tensor | null; softmax_scale?: number; scale?: number; is_causal?: boolean; causal?: boolean; window_size_left?: number | bigint; window_size_right?: number | bigint; softcap?: number; is_rotary_interleaved?: boolean; scheduler_metadata?: Tensor | null; num_splits?: number | bigint; pack_gqa?: boolean | null; sm_margin?: number | bigint; s_aux?: Tensor | null }): Tensor;
  };
}

// prettier-ignore
export interface VllmMoeOps {
  fused_topk: {
    (gating_output: Tensor, topk: number | bigint, renormalize?: boolean): [Tensor, Tensor];
    (gating_output: Tensor, topk: number | bigint, named?: { renormalize?: boolean }): [Tensor, Tensor];
    run(gating_output: Tensor, topk: number | bigint, renormalize?: boolean): [Tensor, Tensor];
    run(gating_output: Tensor, topk: number | bigint, named?: { renormalize?: boolean }): [Tensor, Tensor];
  };
  silu_and_mul: {
    (out: Tensor, input: Tensor): void;
    run(input: Tensor, named?: { out?: Tensor }): Tensor;
  };
  topk_softmax: {
    (topk_weights: Tensor, topk_indices: Tensor, token_expert_indices: Tensor, gating_output: Tensor): void;
    run(gating_output: Tensor, named?: { topk_weights?: Tensor; topk_indices?: Tensor; token_expert_indices?: Tensor }): [Tensor, Tensor];
  };
  moe_sum: {
    (input: Tensor, output: Tensor): void;
    run(input: Tensor, named?: { output?: Tensor }): Tensor;
  };
  static_scaled_fp8_quant: {
    (result: Tensor, input: Tensor, scale: Tensor): void;
    run(input: Tensor, scale: Tensor, named?: { result?: Tensor }): Tensor;
  };
  dynamic_scaled_fp8_quant: {
    (result: Tensor, input: Tensor, scale: Tensor): void;
    run(input: Tensor, named?: { result?: Tensor; scale?: Tensor }): [Tensor, Tensor];
  };
  dynamic_per_token_scaled_fp8_quant: {
    (result: Tensor, input: Tensor, scale: Tensor, scale_ub?: Tensor | null): void;
    (result: Tensor, input: Tensor, scale: Tensor, named?: { scale_ub?: Tensor | null }): void;
    run(input: Tensor, scale_ub?: Tensor | null): [Tensor, Tensor];
    run(input: Tensor, named?: { scale_ub?: Tensor | null; result?: Tensor; scale?: Tensor }): [Tensor, Tensor];
  };
}

// prettier-ignore
export interface YosoOps {
  fast_hash: {
    (query_mask: Tensor, query_vector: Tensor, key_mask: Tensor, key_vector: Tensor, num_hash_f: number | bigint, hash_code_len: number | bigint, use_cuda?: boolean, version?: number | bigint): Tensor[];
    (query_mask: Tensor, query_vector: Tensor, key_mask: Tensor, key_vector: Tensor, num_hash_f: number | bigint, hash_code_len: number | bigint, named?: { use_cuda?: boolean; version?: number | bigint }): Tensor[];
    run(query_mask: Tensor, query_vector: Tensor, key_mask: Tensor, key_vector: Tensor, num_hash_f: number | bigint, hash_code_len: number | bigint, use_cuda?: boolean, version?: number | bigint): Tensor[];
    run(query_mask: Tensor, query_vector: Tensor, key_mask: Tensor, key_vector: Tensor, num_hash_f: number | bigint, hash_code_len: number | bigint, named?: { use_cuda?: boolean; version?: number | bigint }): Tensor[];
  };
  lsh_cumulation: {
    (query_mask: Tensor, query_hash_code: Tensor, key_mask: Tensor, key_hash_code: Tensor, value: Tensor, hashtable_capacity: number | bigint, use_cuda?: boolean, version?: number | bigint): Tensor;
    (query_mask: Tensor, query_hash_code: Tensor, key_mask: Tensor, key_hash_code: Tensor, value: Tensor, hashtable_capacity: number | bigint, named?: { use_cuda?: boolean; version?: number | bigint }): Tensor;
    run(query_mask: Tensor, query_hash_code: Tensor, key_mask: Tensor, key_hash_code: Tensor, value: Tensor, hashtable_capacity: number | bigint, use_cuda?: boolean, version?: number | bigint): Tensor;
    run(query_mask: Tensor, query_hash_code: Tensor, key_mask: Tensor, key_hash_code: Tensor, value: Tensor, hashtable_capacity: number | bigint, named?: { use_cuda?: boolean; version?: number | bigint }): Tensor;
  };
  lsh_weighted_cumulation: {
    (query_mask: Tensor, query_hash_code: Tensor, query_weight: Tensor, key_mask: Tensor, key_hash_code: Tensor, key_weight: Tensor, value: Tensor, hashtable_capacity: number | bigint, use_cuda?: boolean, version?: number | bigint): Tensor;
    (query_mask: Tensor, query_hash_code: Tensor, query_weight: Tensor, key_mask: Tensor, key_hash_code: Tensor, key_weight: Tensor, value: Tensor, hashtable_capacity: number | bigint, named?: { use_cuda?: boolean; version?: number | bigint }): Tensor;
    run(query_mask: Tensor, query_hash_code: Tensor, query_weight: Tensor, key_mask: Tensor, key_hash_code: Tensor, key_weight: Tensor, value: Tensor, hashtable_capacity: number | bigint, use_cuda?: boolean, version?: number | bigint): Tensor;
    run(query_mask: Tensor, query_hash_code: Tensor, query_weight: Tensor, key_mask: Tensor, key_hash_code: Tensor, key_weight: Tensor, value: Tensor, hashtable_capacity: number | bigint, named?: { use_cuda?: boolean; version?: number | bigint }): Tensor;
  };
}
