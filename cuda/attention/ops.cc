// The tvm-ffi functions of builtin:attention. lib/attention has checked their arguments.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>
#include <tvm/ffi/optional.h>

#include "attention.h"
#include "select_blocks.h"

namespace nk::attention {
namespace {

using tvm::ffi::TensorView;
using MaybeTensor = tvm::ffi::Optional<TensorView>;

void check(cudaError_t error) {
  TVM_FFI_CHECK(error == cudaSuccess, RuntimeError) << cudaGetErrorString(error);
}

cudaStream_t stream_of(TensorView tensor) {
  return static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, tensor.device().device_id));
}

template <typename T>
T* data_of(const MaybeTensor& tensor) {
  return tensor.has_value() ? static_cast<T*>(tensor.value().data_ptr()) : nullptr;
}

/// An axis of one element may have any stride, so it gets `unused` instead.
int64_t stride_of(TensorView tensor, int axis, int64_t unused) {
  return tensor.size(axis) > 1 ? tensor.stride(axis) : unused;
}

/// Takes [batch, row, head, column], or packed [row, head, column].
Operand operand_of(TensorView tensor) {
  constexpr int64_t kAligned = 8;
  const int rows = tensor.ndim() - 3;
  return {static_cast<uint16_t*>(tensor.data_ptr()), stride_of(tensor, 0, kAligned),
          stride_of(tensor, rows, kAligned), stride_of(tensor, rows + 1, kAligned)};
}

int size_from_end(TensorView tensor, int axis) { return int(tensor.size(tensor.ndim() - axis)); }

/// Gives 0 once the work is enqueued. If it needs more scratch, it does nothing and gives the bytes.
int64_t attention(TensorView out, MaybeTensor log_sum_exp, TensorView q, TensorView k, TensorView v,
                  MaybeTensor q_offsets, MaybeTensor kv_offsets, MaybeTensor kv_lengths,
                  MaybeTensor page_table, MaybeTensor block_mask, int64_t block_size, double scale,
                  double soft_cap, int64_t window_left, int64_t window_right, bool portable,
                  MaybeTensor scratch) {
  if (q.numel() == 0) return 0;
  Problem p{.bfloat16 = q.dtype().code == kDLBfloat,
            .q = operand_of(q),
            .k = operand_of(k),
            .v = operand_of(v),
            .out = operand_of(out),
            .log_sum_exp = data_of<float>(log_sum_exp),
            .batch = int(q_offsets.has_value() ? q_offsets.value().size(0) - 1 : q.size(0)),
            .heads = size_from_end(q, 2),
            .kv_heads = size_from_end(k, 2),
            .head_size = size_from_end(q, 1),
            .q_rows = size_from_end(q, 3),
            .kv_rows = size_from_end(k, 3),
            .q_offsets = data_of<int>(q_offsets),
            .kv_offsets = data_of<int>(kv_offsets),
            .kv_lengths = data_of<int>(kv_lengths),
            .pages = {},
            .mask = {},
            .scale = float(scale),
            .soft_cap = float(soft_cap),
            .window_left = int(window_left),
            .window_right = int(window_right)};
  if (page_table.has_value()) {
    const TensorView table = page_table.value();
    p.pages = {data_of<int>(page_table), table.stride(0), p.kv_rows, int(k.size(0))};
    p.kv_rows *= int(table.size(1));
  }
  if (block_mask.has_value()) {
    const TensorView mask = block_mask.value();
    p.mask = {data_of<uint8_t>(block_mask), stride_of(mask, 0, 0), stride_of(mask, 1, 0),
              stride_of(mask, 2, 0), int(block_size)};
  }

  Plan plan;
  check(make_plan(p, portable, &plan));
  if (plan.scratch_bytes > (scratch.has_value() ? size_t(scratch.value().numel()) : 0))
    return plan.scratch_bytes;
  check(run(p, plan, data_of<void>(scratch), stream_of(q)));
  return 0;
}

void select_blocks_op(TensorView mask, TensorView scores, int64_t block_size, int64_t query_length,
                      int64_t key_length, bool causal, int64_t sink, int64_t local, int64_t top,
                      double threshold) {
  if (scores.numel() == 0) return;
  check(select_blocks({.scores = static_cast<const float*>(scores.data_ptr()),
                       .mask = static_cast<uint8_t*>(mask.data_ptr()),
                       .rows = int(scores.numel() / scores.size(3)),
                       .query_blocks = int(scores.size(2)),
                       .key_blocks = int(scores.size(3)),
                       .block_size = int(block_size),
                       .query_length = int(query_length),
                       .key_length = int(key_length),
                       .causal = causal,
                       .sink = int(sink),
                       .local = int(local),
                       .top = int(top),
                       .threshold = float(threshold)},
                      stream_of(scores)));
}

}  // namespace
}  // namespace nk::attention

TVM_FFI_DLL_EXPORT_TYPED_FUNC(attention, nk::attention::attention);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(select_blocks, nk::attention::select_blocks_op);
