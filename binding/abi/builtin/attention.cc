// The ops of builtin:attention. lib/ops/attention has checked their arguments.
#include "ops/attention/attention.h"

#include <algorithm>
#include <climits>

#include "call/matmul.h"
#include "op.h"
#include "ops/attention/cache.h"
#include "ops/attention/select_blocks.h"

namespace nk::builtin {

namespace {

// An axis of one element may have any stride, so it gets `unused` instead.
int64_t strideOf(Tensor tensor, int axis, int64_t unused) {
  return tensor.shape[axis] > 1 ? tensor.strides[axis] : unused;
}

// Takes [batch, row, head, column], or packed [row, head, column].
attention::Operand operandOf(Tensor tensor) {
  constexpr int64_t kAligned = 8;
  const int rows = tensor.ndim - 3;
  return {dataOf<uint16_t>(&tensor), strideOf(tensor, 0, kAligned), strideOf(tensor, rows, kAligned),
          strideOf(tensor, rows + 1, kAligned)};
}

// Takes a tensor that broadcasts to [batch, head, query, key].
attention::ScoreTable tableOf(OptionalTensor tensor) {
  if (!tensor || tensor->numel() == 0) return {};
  const auto stride = [&](int fromEnd) {
    return fromEnd > tensor->ndim ? 0 : strideOf(*tensor, tensor->ndim - fromEnd, 0);
  };
  const auto last = [&](int fromEnd) {
    return stride(fromEnd) == 0 ? 0
                                : int(std::min<int64_t>(tensor->shape[tensor->ndim - fromEnd] - 1, INT_MAX));
  };
  return {tensor->data(), stride(4), stride(3), stride(2), stride(1), last(2), last(1)};
}

int sizeFromEnd(Tensor tensor, int axis) { return int(tensor.shape[tensor.ndim - axis]); }

// Gives 0 once the work is enqueued. If it needs more scratch, it does nothing and gives the bytes.
int64_t attend(Device& device, Tensor out, OptionalTensor logSumExp, Tensor q, Tensor k, Tensor v,
               OptionalTensor qOffsets, OptionalTensor kvOffsets, OptionalTensor kvLengths,
               OptionalTensor pageTable, OptionalTensor blockMask, OptionalTensor bias, OptionalTensor mask,
               int blockSize, float scale, float softCap, int windowLeft, int windowRight, bool portable,
               bool clearsOut, bool clearsLogSumExp, OptionalTensor scratch) {
  if (q.numel() == 0) return 0;
  attention::Problem p{.bfloat16 = q.dtype.code == kDLBfloat,
                       .q = operandOf(q),
                       .k = operandOf(k),
                       .v = operandOf(v),
                       .out = operandOf(out),
                       .log_sum_exp = dataOf<float>(logSumExp),
                       .batch = int(qOffsets ? qOffsets->shape[0] - 1 : q.shape[0]),
                       .heads = sizeFromEnd(q, 2),
                       .kv_heads = sizeFromEnd(k, 2),
                       .head_size = sizeFromEnd(q, 1),
                       .q_rows = sizeFromEnd(q, 3),
                       .kv_rows = sizeFromEnd(k, 3),
                       .q_offsets = dataOf<int>(qOffsets),
                       .kv_offsets = dataOf<int>(kvOffsets),
                       .kv_lengths = dataOf<int>(kvLengths),
                       .scale = scale,
                       .soft_cap = softCap,
                       .window_left = windowLeft,
                       .window_right = windowRight,
                       .clears_out = clearsOut,
                       .clears_log_sum_exp = clearsLogSumExp};
  if (pageTable) {
    p.pages = {dataOf<int>(pageTable), pageTable->strides[0], p.kv_rows, int(k.shape[0])};
    p.kv_rows *= int(pageTable->shape[1]);
  }
  if (blockMask) {
    p.mask = {dataOf<uint8_t>(blockMask), strideOf(*blockMask, 0, 0), strideOf(*blockMask, 1, 0),
              strideOf(*blockMask, 2, 0), blockSize};
  }

  const attention::ScoreTerms terms{tableOf(bias), bias && bias->dtype.bits == 32, tableOf(mask)};
  if (!device.isCuda()) {
    attention::run_on_cpu(p, terms, elementOf(q.dtype));
    return 0;
  }
  Gpu& gpu = *gpuOf(device);
  const attention::Plan plan = attention::make_plan(gpu.traits, p, terms, portable);
  if (plan.scratch_bytes > (scratch ? size_t(scratch->numel()) : 0)) return plan.scratch_bytes;
  attention::run(gpu, p, terms, plan, dataOf<void>(scratch));
  return 0;
}

bool hasInt8Rows(Tensor pages) { return pages.dtype.bits == 8; }

// Takes the pages that `writeCache` fills.
void attendPages(Device& device, Tensor out, Tensor q, Tensor pages, Tensor qOffsets, Tensor kvLengths,
                 Tensor pageTable, float scale, int windowLeft, int windowRight) {
  if (q.numel() == 0) return;
  const int kvHeads = int(pages.shape[2]), pageSize = int(pages.shape[3]);
  const int64_t row = pages.shape[4] / (hasInt8Rows(pages) ? 2 : 1), head = pageSize * row;
  const attention::Operand keys{dataOf<uint16_t>(&pages), 2 * kvHeads * head, row, head};
  attention::Operand values = keys;
  values.data += kvHeads * head * (pages.dtype.bits == 32 ? 2 : 1);
  const attention::Problem p{
      .bfloat16 = q.dtype.code == kDLBfloat,
      .int8_rows = hasInt8Rows(pages),
      .q = operandOf(q),
      .k = keys,
      .v = values,
      .out = operandOf(out),
      .batch = int(kvLengths.numel()),
      .heads = int(q.shape[1]),
      .kv_heads = kvHeads,
      .head_size = int(q.shape[2]),
      .q_rows = int(q.shape[0]),
      .kv_rows = int(pageTable.shape[1]) * pageSize,
      .q_offsets = dataOf<int>(&qOffsets),
      .kv_lengths = dataOf<int>(&kvLengths),
      .pages = {dataOf<int>(&pageTable), pageTable.shape[1], pageSize, int(pages.shape[0])},
      .scale = scale,
      .window_left = windowLeft,
      .window_right = windowRight};
  if (!device.isCuda()) return attention::run_on_cpu(p, {}, elementOf(q.dtype));
  Gpu& gpu = *gpuOf(device);
  const attention::Plan plan = attention::make_plan(gpu.traits, p, {}, false);
  const auto scratch = plan.scratch_bytes ? gpu.scratch(plan.scratch_bytes) : nullptr;
  attention::run(gpu, p, {}, plan, scratch.get());
}

attention::Heads headsOf(OptionalTensor heads, OptionalTensor norm) {
  if (!heads) return {};
  return {heads->data(), heads->strides[0], heads->strides[1], dataOf<float>(norm)};
}

void writeCache(Device& device, OptionalTensor queries, Tensor pages, Tensor cacheRows, OptionalTensor q,
                Tensor k, Tensor v, OptionalTensor queryNorm, OptionalTensor keyNorm, float epsilon,
                OptionalTensor frequencies, Tensor positions, float ropeScale) {
  attention::write_cache(gpuOf(device), elementOf(k.dtype),
                         {.inputs = {headsOf(q, queryNorm), headsOf(&k, keyNorm), headsOf(&v, nullptr)},
                          .queries = dataOf<void>(queries),
                          .pages = pages.data(),
                          .int8_rows = hasInt8Rows(pages),
                          .positions = dataOf<int>(&positions),
                          .cache_rows = dataOf<int>(&cacheRows),
                          .frequencies = dataOf<float>(frequencies),
                          .pairs = frequencies ? int(frequencies->numel()) : 0,
                          .rope_scale = ropeScale,
                          .epsilon = epsilon,
                          .tokens = int(k.shape[0]),
                          .heads = q ? int(q->shape[1]) : 0,
                          .kv_heads = int(k.shape[1]),
                          .head_size = int(k.shape[2]),
                          .page_count = int(pages.shape[0]),
                          .page_size = int(pages.shape[3])});
}

void selectBlocks(Device& device, Tensor mask, Tensor scores, int blockSize, int queryLength, int keyLength,
                  bool causal, int sink, int local, int top, float threshold) {
  if (scores.numel() == 0) return;
  const attention::BlockSelection selection{.scores = dataOf<float>(&scores),
                                            .mask = dataOf<uint8_t>(&mask),
                                            .rows = int(scores.numel() / scores.shape[3]),
                                            .query_blocks = int(scores.shape[2]),
                                            .key_blocks = int(scores.shape[3]),
                                            .block_size = blockSize,
                                            .query_length = queryLength,
                                            .key_length = keyLength,
                                            .causal = causal,
                                            .sink = sink,
                                            .local = local,
                                            .top = top,
                                            .threshold = threshold};
  if (!device.isCuda()) return attention::select_blocks_on_cpu(selection);
  attention::select_blocks(*gpuOf(device), selection);
}

}  // namespace

void defineAttention(Exports& ops) {
  define(ops, "attention", attend);
  define(ops, "attend_pages", attendPages);
  define(ops, "write_cache", writeCache);
  define(ops, "select_blocks", selectBlocks);
}

}  // namespace nk::builtin
