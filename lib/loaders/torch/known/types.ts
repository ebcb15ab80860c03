// Written from the tables in this folder by `npx vitest run -u test/torch/types.test.ts`.
import type { Kernel } from "../../../kernel/kernel.js";
import type { Argument, Op } from "../../../kernel/op.js";
import type { Tensor } from "../../../runtime/tensor/tensor.js";

export interface WellKnownKernels {
  "kernels-community/activation": Kernel<ActivationOps & Record<string, Op>, never>;
  "kernels-community/flash-attn2": Kernel<FlashAttn2Ops & Record<string, Op>, FlashAttn2Ops["fwd"]["run"]>;
  "kernels-community/flash-attn3": Kernel<FlashAttn3Ops & Record<string, Op>, FlashAttn3Ops["fwd"]["run"]>;
  "kernels-community/layer-norm": Kernel<
    LayerNormOps & Record<string, Op>,
    LayerNormOps["dropout_add_ln_fwd"]["run"]
  >;
  "kernels-community/paged-attention": Kernel<
    PagedAttentionOps & Record<string, Op>,
    PagedAttentionOps["paged_attention_v1"]["run"]
  >;
  "kernels-community/relu": Kernel<ReluOps & Record<string, Op>, ReluOps["relu"]["run"]>;
  "kernels-community/rotary": Kernel<RotaryOps & Record<string, Op>, RotaryOps["apply_rotary"]["run"]>;
  "kernels-community/tinygrad-rms": Kernel<
    TinygradRmsOps & Record<string, Op>,
    TinygradRmsOps["tinygrad_rms_norm_inplace"]["run"]
  >;
  "kernels-community/vllm-flash-attn3": Kernel<
    VllmFlashAttn3Ops & Record<string, Op>,
    VllmFlashAttn3Ops["fwd"]["run"]
  >;
}

export interface ActivationOps {
  silu_and_mul: {
    (out: Tensor, input: Tensor): void;
    run(input: Tensor, named?: { out?: Tensor }): Tensor;
  };
  mul_and_silu: {
    (out: Tensor, input: Tensor): void;
    run(input: Tensor, named?: { out?: Tensor }): Tensor;
  };
  gelu_and_mul: {
    (out: Tensor, input: Tensor): void;
    run(input: Tensor, named?: { out?: Tensor }): Tensor;
  };
  gelu_tanh_and_mul: {
    (out: Tensor, input: Tensor): void;
    run(input: Tensor, named?: { out?: Tensor }): Tensor;
  };
  fatrelu_and_mul: {
    (out: Tensor, input: Tensor, threshold?: number): void;
    (out: Tensor, input: Tensor, named?: { threshold?: number }): void;
    run(input: Tensor, threshold?: number): Tensor;
    run(input: Tensor, named?: { threshold?: number; out?: Tensor }): Tensor;
  };
  gelu: {
    (out: Tensor, input: Tensor): void;
    run(input: Tensor, named?: { out?: Tensor }): Tensor;
  };
  gelu_fast: {
    (out: Tensor, input: Tensor): void;
    run(input: Tensor, named?: { out?: Tensor }): Tensor;
  };
  gelu_new: {
    (out: Tensor, input: Tensor): void;
    run(input: Tensor, named?: { out?: Tensor }): Tensor;
  };
  gelu_quick: {
    (out: Tensor, input: Tensor): void;
    run(input: Tensor, named?: { out?: Tensor }): Tensor;
  };
  gelu_tanh: {
    (out: Tensor, input: Tensor): void;
    run(input: Tensor, named?: { out?: Tensor }): Tensor;
  };
  silu: {
    (out: Tensor, input: Tensor): void;
    run(input: Tensor, named?: { out?: Tensor }): Tensor;
  };
}

export interface FlashAttn2Ops {
  fwd: {
    (
      q: Tensor,
      k: Tensor,
      v: Tensor,
      out_?: Tensor | null,
      alibi_slopes_?: Tensor | null,
      p_dropout?: number,
      softmax_scale?: number,
      is_causal?: boolean,
      window_size_left?: number | bigint,
      window_size_right?: number | bigint,
      softcap?: number,
      return_softmax?: boolean,
      gen_?: Argument | null,
    ): [Tensor, Tensor, Tensor, Tensor];
    (
      q: Tensor,
      k: Tensor,
      v: Tensor,
      named?: {
        out_?: Tensor | null;
        out?: Tensor | null;
        alibi_slopes_?: Tensor | null;
        alibi_slopes?: Tensor | null;
        p_dropout?: number;
        softmax_scale?: number;
        scale?: number;
        is_causal?: boolean;
        causal?: boolean;
        window_size_left?: number | bigint;
        window_size_right?: number | bigint;
        softcap?: number;
        return_softmax?: boolean;
        gen_?: Argument | null;
      },
    ): [Tensor, Tensor, Tensor, Tensor];
    run(
      q: Tensor,
      k: Tensor,
      v: Tensor,
      out_?: Tensor | null,
      alibi_slopes_?: Tensor | null,
      p_dropout?: number,
      softmax_scale?: number,
      is_causal?: boolean,
      window_size_left?: number | bigint,
      window_size_right?: number | bigint,
      softcap?: number,
      return_softmax?: boolean,
      gen_?: Argument | null,
    ): Tensor;
    run(
      q: Tensor,
      k: Tensor,
      v: Tensor,
      named?: {
        out_?: Tensor | null;
        out?: Tensor | null;
        alibi_slopes_?: Tensor | null;
        alibi_slopes?: Tensor | null;
        p_dropout?: number;
        softmax_scale?: number;
        scale?: number;
        is_causal?: boolean;
        causal?: boolean;
        window_size_left?: number | bigint;
        window_size_right?: number | bigint;
        softcap?: number;
        return_softmax?: boolean;
        gen_?: Argument | null;
      },
    ): Tensor;
  };
  varlen_fwd: {
    (
      q: Tensor,
      k: Tensor,
      v: Tensor,
      out_: Tensor | null,
      cu_seqlens_q: Tensor,
      cu_seqlens_k: Tensor,
      seqused_k_: Tensor | null,
      leftpad_k_: Tensor | null,
      block_table_: Tensor | null,
      alibi_slopes_: Tensor | null,
      max_seqlen_q: number | bigint,
      max_seqlen_k: number | bigint,
      p_dropout?: number,
      softmax_scale?: number,
      zero_tensors?: boolean,
      is_causal?: boolean,
      window_size_left?: number | bigint,
      window_size_right?: number | bigint,
      softcap?: number,
      return_softmax?: boolean,
      gen_?: Argument | null,
    ): [Tensor, Tensor, Tensor, Tensor];
    (
      q: Tensor,
      k: Tensor,
      v: Tensor,
      named: {
        out_?: Tensor | null;
        out?: Tensor | null;
        cu_seqlens_q: Tensor;
        cu_seqlens_k: Tensor;
        seqused_k_?: Tensor | null;
        leftpad_k_?: Tensor | null;
        block_table_?: Tensor | null;
        alibi_slopes_?: Tensor | null;
        alibi_slopes?: Tensor | null;
        max_seqlen_q: number | bigint;
        max_seqlen_k: number | bigint;
        p_dropout?: number;
        softmax_scale?: number;
        scale?: number;
        zero_tensors?: boolean;
        is_causal?: boolean;
        causal?: boolean;
        window_size_left?: number | bigint;
        window_size_right?: number | bigint;
        softcap?: number;
        return_softmax?: boolean;
        gen_?: Argument | null;
      },
    ): [Tensor, Tensor, Tensor, Tensor];
    run(
      q: Tensor,
      k: Tensor,
      v: Tensor,
      out_: Tensor | null,
      cu_seqlens_q: Tensor,
      cu_seqlens_k: Tensor,
      seqused_k_: Tensor | null,
      leftpad_k_: Tensor | null,
      block_table_: Tensor | null,
      alibi_slopes_: Tensor | null,
      max_seqlen_q: number | bigint,
      max_seqlen_k: number | bigint,
      p_dropout?: number,
      softmax_scale?: number,
      zero_tensors?: boolean,
      is_causal?: boolean,
      window_size_left?: number | bigint,
      window_size_right?: number | bigint,
      softcap?: number,
      return_softmax?: boolean,
      gen_?: Argument | null,
    ): Tensor;
    run(
      q: Tensor,
      k: Tensor,
      v: Tensor,
      named: {
        out_?: Tensor | null;
        out?: Tensor | null;
        cu_seqlens_q: Tensor;
        cu_seqlens_k: Tensor;
        seqused_k_?: Tensor | null;
        leftpad_k_?: Tensor | null;
        block_table_?: Tensor | null;
        alibi_slopes_?: Tensor | null;
        alibi_slopes?: Tensor | null;
        max_seqlen_q: number | bigint;
        max_seqlen_k: number | bigint;
        p_dropout?: number;
        softmax_scale?: number;
        scale?: number;
        zero_tensors?: boolean;
        is_causal?: boolean;
        causal?: boolean;
        window_size_left?: number | bigint;
        window_size_right?: number | bigint;
        softcap?: number;
        return_softmax?: boolean;
        gen_?: Argument | null;
      },
    ): Tensor;
  };
  fwd_kvcache: {
    (
      q: Tensor,
      kcache: Tensor,
      vcache: Tensor,
      k_?: Tensor | null,
      v_?: Tensor | null,
      seqlens_k_?: Tensor | null,
      rotary_cos_?: Tensor | null,
      rotary_sin_?: Tensor | null,
      cache_batch_idx_?: Tensor | null,
      leftpad_k_?: Tensor | null,
      block_table_?: Tensor | null,
      alibi_slopes_?: Tensor | null,
      out_?: Tensor | null,
      softmax_scale?: number,
      is_causal?: boolean,
      window_size_left?: number | bigint,
      window_size_right?: number | bigint,
      softcap?: number,
      is_rotary_interleaved?: boolean,
      num_splits?: number | bigint,
    ): [Tensor, Tensor];
    (
      q: Tensor,
      kcache: Tensor,
      vcache: Tensor,
      named?: {
        k_?: Tensor | null;
        v_?: Tensor | null;
        seqlens_k_?: Tensor | null;
        rotary_cos_?: Tensor | null;
        rotary_sin_?: Tensor | null;
        cache_batch_idx_?: Tensor | null;
        leftpad_k_?: Tensor | null;
        block_table_?: Tensor | null;
        alibi_slopes_?: Tensor | null;
        alibi_slopes?: Tensor | null;
        out_?: Tensor | null;
        out?: Tensor | null;
        softmax_scale?: number;
        scale?: number;
        is_causal?: boolean;
        causal?: boolean;
        window_size_left?: number | bigint;
        window_size_right?: number | bigint;
        softcap?: number;
        is_rotary_interleaved?: boolean;
        num_splits?: number | bigint;
      },
    ): [Tensor, Tensor];
    run(
      q: Tensor,
      kcache: Tensor,
      vcache: Tensor,
      k_?: Tensor | null,
      v_?: Tensor | null,
      seqlens_k_?: Tensor | null,
      rotary_cos_?: Tensor | null,
      rotary_sin_?: Tensor | null,
      cache_batch_idx_?: Tensor | null,
      leftpad_k_?: Tensor | null,
      block_table_?: Tensor | null,
      alibi_slopes_?: Tensor | null,
      out_?: Tensor | null,
      softmax_scale?: number,
      is_causal?: boolean,
      window_size_left?: number | bigint,
      window_size_right?: number | bigint,
      softcap?: number,
      is_rotary_interleaved?: boolean,
      num_splits?: number | bigint,
    ): Tensor;
    run(
      q: Tensor,
      kcache: Tensor,
      vcache: Tensor,
      named?: {
        k_?: Tensor | null;
        v_?: Tensor | null;
        seqlens_k_?: Tensor | null;
        rotary_cos_?: Tensor | null;
        rotary_sin_?: Tensor | null;
        cache_batch_idx_?: Tensor | null;
        leftpad_k_?: Tensor | null;
        block_table_?: Tensor | null;
        alibi_slopes_?: Tensor | null;
        alibi_slopes?: Tensor | null;
        out_?: Tensor | null;
        out?: Tensor | null;
        softmax_scale?: number;
        scale?: number;
        is_causal?: boolean;
        causal?: boolean;
        window_size_left?: number | bigint;
        window_size_right?: number | bigint;
        softcap?: number;
        is_rotary_interleaved?: boolean;
        num_splits?: number | bigint;
      },
    ): Tensor;
  };
}

export interface FlashAttn3Ops {
  fwd: {
    (
      q: Tensor,
      k: Tensor,
      v: Tensor,
      k_new?: Tensor | null,
      v_new?: Tensor | null,
      q_v?: Tensor | null,
      out?: Tensor | null,
      cu_seqlens_q?: Tensor | null,
      cu_seqlens_k?: Tensor | null,
      cu_seqlens_k_new?: Tensor | null,
      seqused_q?: Tensor | null,
      seqused_k?: Tensor | null,
      max_seqlen_q?: number | bigint | null,
      max_seqlen_k?: number | bigint | null,
      page_table?: Tensor | null,
      kv_batch_idx?: Tensor | null,
      leftpad_k?: Tensor | null,
      rotary_cos?: Tensor | null,
      rotary_sin?: Tensor | null,
      seqlens_rotary?: Tensor | null,
      q_descale?: Tensor | null,
      k_descale?: Tensor | null,
      v_descale?: Tensor | null,
      softmax_scale?: number | null,
      is_causal?: boolean,
      window_size_left?: number | bigint,
      window_size_right?: number | bigint,
      attention_chunk?: number | bigint,
      softcap?: number,
      is_rotary_interleaved?: boolean,
      scheduler_metadata?: Tensor | null,
      num_splits?: number | bigint,
      pack_gqa?: boolean | null,
      sm_margin?: number | bigint,
    ): [Tensor, Tensor, Tensor, Tensor];
    (
      q: Tensor,
      k: Tensor,
      v: Tensor,
      named?: {
        k_new?: Tensor | null;
        v_new?: Tensor | null;
        q_v?: Tensor | null;
        out?: Tensor | null;
        cu_seqlens_q?: Tensor | null;
        cu_seqlens_k?: Tensor | null;
        cu_seqlens_k_new?: Tensor | null;
        seqused_q?: Tensor | null;
        seqused_k?: Tensor | null;
        max_seqlen_q?: number | bigint | null;
        max_seqlen_k?: number | bigint | null;
        page_table?: Tensor | null;
        kv_batch_idx?: Tensor | null;
        leftpad_k?: Tensor | null;
        rotary_cos?: Tensor | null;
        rotary_sin?: Tensor | null;
        seqlens_rotary?: Tensor | null;
        q_descale?: Tensor | null;
        k_descale?: Tensor | null;
        v_descale?: Tensor | null;
        softmax_scale?: number | null;
        scale?: number | null;
        is_causal?: boolean;
        causal?: boolean;
        window_size_left?: number | bigint;
        window_size_right?: number | bigint;
        attention_chunk?: number | bigint;
        softcap?: number;
        is_rotary_interleaved?: boolean;
        scheduler_metadata?: Tensor | null;
        num_splits?: number | bigint;
        pack_gqa?: boolean | null;
        sm_margin?: number | bigint;
      },
    ): [Tensor, Tensor, Tensor, Tensor];
    run(
      q: Tensor,
      k: Tensor,
      v: Tensor,
      k_new?: Tensor | null,
      v_new?: Tensor | null,
      q_v?: Tensor | null,
      out?: Tensor | null,
      cu_seqlens_q?: Tensor | null,
      cu_seqlens_k?: Tensor | null,
      cu_seqlens_k_new?: Tensor | null,
      seqused_q?: Tensor | null,
      seqused_k?: Tensor | null,
      max_seqlen_q?: number | bigint | null,
      max_seqlen_k?: number | bigint | null,
      page_table?: Tensor | null,
      kv_batch_idx?: Tensor | null,
      leftpad_k?: Tensor | null,
      rotary_cos?: Tensor | null,
      rotary_sin?: Tensor | null,
      seqlens_rotary?: Tensor | null,
      q_descale?: Tensor | null,
      k_descale?: Tensor | null,
      v_descale?: Tensor | null,
      softmax_scale?: number | null,
      is_causal?: boolean,
      window_size_left?: number | bigint,
      window_size_right?: number | bigint,
      attention_chunk?: number | bigint,
      softcap?: number,
      is_rotary_interleaved?: boolean,
      scheduler_metadata?: Tensor | null,
      num_splits?: number | bigint,
      pack_gqa?: boolean | null,
      sm_margin?: number | bigint,
    ): Tensor;
    run(
      q: Tensor,
      k: Tensor,
      v: Tensor,
      named?: {
        k_new?: Tensor | null;
        v_new?: Tensor | null;
        q_v?: Tensor | null;
        out?: Tensor | null;
        cu_seqlens_q?: Tensor | null;
        cu_seqlens_k?: Tensor | null;
        cu_seqlens_k_new?: Tensor | null;
        seqused_q?: Tensor | null;
        seqused_k?: Tensor | null;
        max_seqlen_q?: number | bigint | null;
        max_seqlen_k?: number | bigint | null;
        page_table?: Tensor | null;
        kv_batch_idx?: Tensor | null;
        leftpad_k?: Tensor | null;
        rotary_cos?: Tensor | null;
        rotary_sin?: Tensor | null;
        seqlens_rotary?: Tensor | null;
        q_descale?: Tensor | null;
        k_descale?: Tensor | null;
        v_descale?: Tensor | null;
        softmax_scale?: number | null;
        scale?: number | null;
        is_causal?: boolean;
        causal?: boolean;
        window_size_left?: number | bigint;
        window_size_right?: number | bigint;
        attention_chunk?: number | bigint;
        softcap?: number;
        is_rotary_interleaved?: boolean;
        scheduler_metadata?: Tensor | null;
        num_splits?: number | bigint;
        pack_gqa?: boolean | null;
        sm_margin?: number | bigint;
      },
    ): Tensor;
  };
}

export interface LayerNormOps {
  dropout_add_ln_fwd: {
    (
      input: Tensor,
      gamma: Tensor,
      beta?: Tensor | null,
      rowscale?: Tensor | null,
      colscale?: Tensor | null,
      x0_subset?: Tensor | null,
      z_subset?: Tensor | null,
      dropout_p?: number,
      epsilon?: number,
      rowscale_const?: number,
      z_numrows?: number | bigint,
      gen?: Argument | null,
      residual_in_fp32?: boolean,
      is_rms_norm?: boolean,
    ): Tensor[];
    (
      input: Tensor,
      gamma: Tensor,
      named?: {
        beta?: Tensor | null;
        rowscale?: Tensor | null;
        colscale?: Tensor | null;
        x0_subset?: Tensor | null;
        z_subset?: Tensor | null;
        dropout_p?: number;
        epsilon?: number;
        rowscale_const?: number;
        z_numrows?: number | bigint;
        gen?: Argument | null;
        residual_in_fp32?: boolean;
        is_rms_norm?: boolean;
      },
    ): Tensor[];
    run(
      input: Tensor,
      gamma: Tensor,
      beta?: Tensor | null,
      rowscale?: Tensor | null,
      colscale?: Tensor | null,
      x0_subset?: Tensor | null,
      z_subset?: Tensor | null,
      dropout_p?: number,
      epsilon?: number,
      rowscale_const?: number,
      z_numrows?: number | bigint,
      gen?: Argument | null,
      residual_in_fp32?: boolean,
      is_rms_norm?: boolean,
    ): Tensor;
    run(
      input: Tensor,
      gamma: Tensor,
      named?: {
        beta?: Tensor | null;
        rowscale?: Tensor | null;
        colscale?: Tensor | null;
        x0_subset?: Tensor | null;
        z_subset?: Tensor | null;
        dropout_p?: number;
        epsilon?: number;
        rowscale_const?: number;
        z_numrows?: number | bigint;
        gen?: Argument | null;
        residual_in_fp32?: boolean;
        is_rms_norm?: boolean;
      },
    ): Tensor;
  };
  dropout_add_ln_parallel_residual_fwd: {
    (
      input: Tensor,
      x1: Tensor | null,
      residual: Tensor | null,
      gamma0: Tensor,
      beta0?: Tensor | null,
      gamma1?: Tensor | null,
      beta1?: Tensor | null,
      dropout_p?: number,
      epsilon?: number,
      gen?: Argument | null,
      residual_in_fp32?: boolean,
      is_rms_norm?: boolean,
    ): Tensor[];
    (
      input: Tensor,
      named: {
        x1?: Tensor | null;
        residual?: Tensor | null;
        gamma0: Tensor;
        beta0?: Tensor | null;
        gamma1?: Tensor | null;
        beta1?: Tensor | null;
        dropout_p?: number;
        epsilon?: number;
        gen?: Argument | null;
        residual_in_fp32?: boolean;
        is_rms_norm?: boolean;
      },
    ): Tensor[];
    run(
      input: Tensor,
      x1: Tensor | null,
      residual: Tensor | null,
      gamma0: Tensor,
      beta0?: Tensor | null,
      gamma1?: Tensor | null,
      beta1?: Tensor | null,
      dropout_p?: number,
      epsilon?: number,
      gen?: Argument | null,
      residual_in_fp32?: boolean,
      is_rms_norm?: boolean,
    ): Tensor[];
    run(
      input: Tensor,
      named: {
        x1?: Tensor | null;
        residual?: Tensor | null;
        gamma0: Tensor;
        beta0?: Tensor | null;
        gamma1?: Tensor | null;
        beta1?: Tensor | null;
        dropout_p?: number;
        epsilon?: number;
        gen?: Argument | null;
        residual_in_fp32?: boolean;
        is_rms_norm?: boolean;
      },
    ): Tensor[];
  };
}

export interface PagedAttentionOps {
  paged_attention_v1: {
    (
      out: Tensor,
      query: Tensor,
      key_cache: Tensor,
      value_cache: Tensor,
      num_kv_heads: number | bigint,
      scale: number,
      block_tables: Tensor,
      seq_lens: Tensor,
      block_size: number | bigint,
      max_seq_len: number | bigint,
      alibi_slopes: Tensor | null,
      kv_cache_dtype: string,
      k_scale: Tensor,
      v_scale: Tensor,
      tp_rank?: number | bigint,
      blocksparse_local_blocks?: number | bigint,
      blocksparse_vert_stride?: number | bigint,
      blocksparse_block_size?: number | bigint,
      blocksparse_head_sliding_step?: number | bigint,
    ): void;
    (
      out: Tensor,
      query: Tensor,
      key_cache: Tensor,
      value_cache: Tensor,
      named: {
        num_kv_heads?: number | bigint;
        scale?: number;
        block_tables: Tensor;
        seq_lens: Tensor;
        block_size?: number | bigint;
        max_seq_len: number | bigint;
        alibi_slopes?: Tensor | null;
        kv_cache_dtype?: string;
        k_scale: Tensor;
        v_scale: Tensor;
        tp_rank?: number | bigint;
        blocksparse_local_blocks?: number | bigint;
        blocksparse_vert_stride?: number | bigint;
        blocksparse_block_size?: number | bigint;
        blocksparse_head_sliding_step?: number | bigint;
      },
    ): void;
    run(
      query: Tensor,
      key_cache: Tensor,
      value_cache: Tensor,
      num_kv_heads: number | bigint,
      scale: number,
      block_tables: Tensor,
      seq_lens: Tensor,
      block_size: number | bigint,
      max_seq_len: number | bigint,
      alibi_slopes: Tensor | null,
      kv_cache_dtype: string,
      k_scale: Tensor,
      v_scale: Tensor,
      tp_rank?: number | bigint,
      blocksparse_local_blocks?: number | bigint,
      blocksparse_vert_stride?: number | bigint,
      blocksparse_block_size?: number | bigint,
      blocksparse_head_sliding_step?: number | bigint,
    ): Tensor;
    run(
      query: Tensor,
      key_cache: Tensor,
      value_cache: Tensor,
      named: {
        num_kv_heads?: number | bigint;
        scale?: number;
        block_tables: Tensor;
        seq_lens: Tensor;
        block_size?: number | bigint;
        max_seq_len: number | bigint;
        alibi_slopes?: Tensor | null;
        kv_cache_dtype?: string;
        k_scale: Tensor;
        v_scale: Tensor;
        tp_rank?: number | bigint;
        blocksparse_local_blocks?: number | bigint;
        blocksparse_vert_stride?: number | bigint;
        blocksparse_block_size?: number | bigint;
        blocksparse_head_sliding_step?: number | bigint;
        out?: Tensor;
      },
    ): Tensor;
  };
  paged_attention_v2: {
    (
      out: Tensor,
      exp_sums: Tensor,
      max_logits: Tensor,
      tmp_out: Tensor,
      query: Tensor,
      key_cache: Tensor,
      value_cache: Tensor,
      num_kv_heads: number | bigint,
      scale: number,
      block_tables: Tensor,
      seq_lens: Tensor,
      block_size: number | bigint,
      max_seq_len: number | bigint,
      alibi_slopes: Tensor | null,
      kv_cache_dtype: string,
      k_scale: Tensor,
      v_scale: Tensor,
      tp_rank?: number | bigint,
      blocksparse_local_blocks?: number | bigint,
      blocksparse_vert_stride?: number | bigint,
      blocksparse_block_size?: number | bigint,
      blocksparse_head_sliding_step?: number | bigint,
    ): void;
    (
      out: Tensor,
      exp_sums: Tensor,
      max_logits: Tensor,
      tmp_out: Tensor,
      query: Tensor,
      key_cache: Tensor,
      value_cache: Tensor,
      named: {
        num_kv_heads?: number | bigint;
        scale?: number;
        block_tables: Tensor;
        seq_lens: Tensor;
        block_size?: number | bigint;
        max_seq_len: number | bigint;
        alibi_slopes?: Tensor | null;
        kv_cache_dtype?: string;
        k_scale: Tensor;
        v_scale: Tensor;
        tp_rank?: number | bigint;
        blocksparse_local_blocks?: number | bigint;
        blocksparse_vert_stride?: number | bigint;
        blocksparse_block_size?: number | bigint;
        blocksparse_head_sliding_step?: number | bigint;
      },
    ): void;
    run(
      query: Tensor,
      key_cache: Tensor,
      value_cache: Tensor,
      num_kv_heads: number | bigint,
      scale: number,
      block_tables: Tensor,
      seq_lens: Tensor,
      block_size: number | bigint,
      max_seq_len: number | bigint,
      alibi_slopes: Tensor | null,
      kv_cache_dtype: string,
      k_scale: Tensor,
      v_scale: Tensor,
      tp_rank?: number | bigint,
      blocksparse_local_blocks?: number | bigint,
      blocksparse_vert_stride?: number | bigint,
      blocksparse_block_size?: number | bigint,
      blocksparse_head_sliding_step?: number | bigint,
    ): Tensor;
    run(
      query: Tensor,
      key_cache: Tensor,
      value_cache: Tensor,
      named: {
        num_kv_heads?: number | bigint;
        scale?: number;
        block_tables: Tensor;
        seq_lens: Tensor;
        block_size?: number | bigint;
        max_seq_len: number | bigint;
        alibi_slopes?: Tensor | null;
        kv_cache_dtype?: string;
        k_scale: Tensor;
        v_scale: Tensor;
        tp_rank?: number | bigint;
        blocksparse_local_blocks?: number | bigint;
        blocksparse_vert_stride?: number | bigint;
        blocksparse_block_size?: number | bigint;
        blocksparse_head_sliding_step?: number | bigint;
        out?: Tensor;
        exp_sums?: Tensor;
        max_logits?: Tensor;
        tmp_out?: Tensor;
      },
    ): Tensor;
  };
  reshape_and_cache: {
    (
      key: Tensor,
      value: Tensor,
      key_cache: Tensor,
      value_cache: Tensor,
      slot_mapping: Tensor,
      kv_cache_dtype: string,
      k_scale: Tensor,
      v_scale: Tensor,
    ): void;
    (
      key: Tensor,
      value: Tensor,
      key_cache: Tensor,
      value_cache: Tensor,
      slot_mapping: Tensor,
      named: { kv_cache_dtype?: string; k_scale: Tensor; v_scale: Tensor },
    ): void;
    run(
      key: Tensor,
      value: Tensor,
      key_cache: Tensor,
      value_cache: Tensor,
      slot_mapping: Tensor,
      kv_cache_dtype: string,
      k_scale: Tensor,
      v_scale: Tensor,
    ): void;
    run(
      key: Tensor,
      value: Tensor,
      key_cache: Tensor,
      value_cache: Tensor,
      slot_mapping: Tensor,
      named: { kv_cache_dtype?: string; k_scale: Tensor; v_scale: Tensor },
    ): void;
  };
  reshape_and_cache_flash: {
    (
      key: Tensor,
      value: Tensor,
      key_cache: Tensor,
      value_cache: Tensor,
      slot_mapping: Tensor,
      kv_cache_dtype: string,
      k_scale: Tensor,
      v_scale: Tensor,
    ): void;
    (
      key: Tensor,
      value: Tensor,
      key_cache: Tensor,
      value_cache: Tensor,
      slot_mapping: Tensor,
      named: { kv_cache_dtype?: string; k_scale: Tensor; v_scale: Tensor },
    ): void;
    run(
      key: Tensor,
      value: Tensor,
      key_cache: Tensor,
      value_cache: Tensor,
      slot_mapping: Tensor,
      kv_cache_dtype: string,
      k_scale: Tensor,
      v_scale: Tensor,
    ): void;
    run(
      key: Tensor,
      value: Tensor,
      key_cache: Tensor,
      value_cache: Tensor,
      slot_mapping: Tensor,
      named: { kv_cache_dtype?: string; k_scale: Tensor; v_scale: Tensor },
    ): void;
  };
  swap_blocks: {
    (src: Tensor, dst: Tensor, block_mapping: Tensor): void;
    run(src: Tensor, dst: Tensor, block_mapping: Tensor): void;
  };
}

export interface ReluOps {
  relu: {
    (out: Tensor, input: Tensor): void;
    run(input: Tensor, named?: { out?: Tensor }): Tensor;
  };
}

export interface RotaryOps {
  apply_rotary: {
    (x1: Tensor, x2: Tensor, cos: Tensor, sin: Tensor, out1: Tensor, out2: Tensor, conj?: boolean): void;
    (
      x1: Tensor,
      x2: Tensor,
      cos: Tensor,
      sin: Tensor,
      out1: Tensor,
      out2: Tensor,
      named?: { conj?: boolean },
    ): void;
    run(x1: Tensor, x2: Tensor, cos: Tensor, sin: Tensor, conj?: boolean): [Tensor, Tensor];
    run(
      x1: Tensor,
      x2: Tensor,
      cos: Tensor,
      sin: Tensor,
      named?: { conj?: boolean; out1?: Tensor; out2?: Tensor },
    ): [Tensor, Tensor];
  };
}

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

export interface VllmFlashAttn3Ops {
  fwd: {
    (
      q: Tensor,
      k: Tensor,
      v: Tensor,
      k_new?: Tensor | null,
      v_new?: Tensor | null,
      q_v?: Tensor | null,
      out?: Tensor | null,
      cu_seqlens_q?: Tensor | null,
      cu_seqlens_k?: Tensor | null,
      cu_seqlens_k_new?: Tensor | null,
      seqused_q?: Tensor | null,
      seqused_k?: Tensor | null,
      max_seqlen_q?: number | bigint | null,
      max_seqlen_k?: number | bigint | null,
      page_table?: Tensor | null,
      kv_batch_idx?: Tensor | null,
      leftpad_k?: Tensor | null,
      rotary_cos?: Tensor | null,
      rotary_sin?: Tensor | null,
      seqlens_rotary?: Tensor | null,
      q_descale?: Tensor | null,
      k_descale?: Tensor | null,
      v_descale?: Tensor | null,
      softmax_scale?: number,
      is_causal?: boolean,
      window_size_left?: number | bigint,
      window_size_right?: number | bigint,
      softcap?: number,
      is_rotary_interleaved?: boolean,
      scheduler_metadata?: Tensor | null,
      num_splits?: number | bigint,
      pack_gqa?: boolean | null,
      sm_margin?: number | bigint,
      s_aux?: Tensor | null,
    ): [Tensor, Tensor, Tensor, Tensor];
    (
      q: Tensor,
      k: Tensor,
      v: Tensor,
      named?: {
        k_new?: Tensor | null;
        v_new?: Tensor | null;
        q_v?: Tensor | null;
        out?: Tensor | null;
        cu_seqlens_q?: Tensor | null;
        cu_seqlens_k?: Tensor | null;
        cu_seqlens_k_new?: Tensor | null;
        seqused_q?: Tensor | null;
        seqused_k?: Tensor | null;
        max_seqlen_q?: number | bigint | null;
        max_seqlen_k?: number | bigint | null;
        page_table?: Tensor | null;
        kv_batch_idx?: Tensor | null;
        leftpad_k?: Tensor | null;
        rotary_cos?: Tensor | null;
        rotary_sin?: Tensor | null;
        seqlens_rotary?: Tensor | null;
        q_descale?: Tensor | null;
        k_descale?: Tensor | null;
        v_descale?: Tensor | null;
        softmax_scale?: number;
        scale?: number;
        is_causal?: boolean;
        causal?: boolean;
        window_size_left?: number | bigint;
        window_size_right?: number | bigint;
        softcap?: number;
        is_rotary_interleaved?: boolean;
        scheduler_metadata?: Tensor | null;
        num_splits?: number | bigint;
        pack_gqa?: boolean | null;
        sm_margin?: number | bigint;
        s_aux?: Tensor | null;
      },
    ): [Tensor, Tensor, Tensor, Tensor];
    run(
      q: Tensor,
      k: Tensor,
      v: Tensor,
      k_new?: Tensor | null,
      v_new?: Tensor | null,
      q_v?: Tensor | null,
      out?: Tensor | null,
      cu_seqlens_q?: Tensor | null,
      cu_seqlens_k?: Tensor | null,
      cu_seqlens_k_new?: Tensor | null,
      seqused_q?: Tensor | null,
      seqused_k?: Tensor | null,
      max_seqlen_q?: number | bigint | null,
      max_seqlen_k?: number | bigint | null,
      page_table?: Tensor | null,
      kv_batch_idx?: Tensor | null,
      leftpad_k?: Tensor | null,
      rotary_cos?: Tensor | null,
      rotary_sin?: Tensor | null,
      seqlens_rotary?: Tensor | null,
      q_descale?: Tensor | null,
      k_descale?: Tensor | null,
      v_descale?: Tensor | null,
      softmax_scale?: number,
      is_causal?: boolean,
      window_size_left?: number | bigint,
      window_size_right?: number | bigint,
      softcap?: number,
      is_rotary_interleaved?: boolean,
      scheduler_metadata?: Tensor | null,
      num_splits?: number | bigint,
      pack_gqa?: boolean | null,
      sm_margin?: number | bigint,
      s_aux?: Tensor | null,
    ): Tensor;
    run(
      q: Tensor,
      k: Tensor,
      v: Tensor,
      named?: {
        k_new?: Tensor | null;
        v_new?: Tensor | null;
        q_v?: Tensor | null;
        out?: Tensor | null;
        cu_seqlens_q?: Tensor | null;
        cu_seqlens_k?: Tensor | null;
        cu_seqlens_k_new?: Tensor | null;
        seqused_q?: Tensor | null;
        seqused_k?: Tensor | null;
        max_seqlen_q?: number | bigint | null;
        max_seqlen_k?: number | bigint | null;
        page_table?: Tensor | null;
        kv_batch_idx?: Tensor | null;
        leftpad_k?: Tensor | null;
        rotary_cos?: Tensor | null;
        rotary_sin?: Tensor | null;
        seqlens_rotary?: Tensor | null;
        q_descale?: Tensor | null;
        k_descale?: Tensor | null;
        v_descale?: Tensor | null;
        softmax_scale?: number;
        scale?: number;
        is_causal?: boolean;
        causal?: boolean;
        window_size_left?: number | bigint;
        window_size_right?: number | bigint;
        softcap?: number;
        is_rotary_interleaved?: boolean;
        scheduler_metadata?: Tensor | null;
        num_splits?: number | bigint;
        pack_gqa?: boolean | null;
        sm_margin?: number | bigint;
        s_aux?: Tensor | null;
      },
    ): Tensor;
  };
}
