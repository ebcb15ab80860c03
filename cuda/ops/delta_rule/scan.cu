// The sequential kernel of the chunked form (see chunks.cuh). A block of four warps takes 64 value columns of
// one head through all of a sequence's chunks, with the state in registers. Every accumulator has those value
// columns as its rows, so that each result is the next product's left operand. Packets arrive in a ring in
// shared memory, and a block sync after each chunk frees its stage.
//
// On Hopper the products are asynchronous (wgmma), and those for the outputs fill the gaps in the chain that
// leads to the next state. Elsewhere each is done when it is started.
#include "chunks.cuh"
#include "primitives/bulk_copy.cuh"
#include "primitives/dynamic_shared.cuh"
#include "primitives/transpose.cuh"
#include "primitives/wgmma.cuh"

namespace nk::delta_rule {
namespace {

constexpr int kStages = scan_stages(kArchitecture);

class PacketRing {
 public:
  __device__ __forceinline__ PacketRing() : base_(shared_base()) {
#if NK_HOPPER
    if (threadIdx.x < kStages) barrier(threadIdx.x).init(1);
    fence_barrier_init();
    __syncthreads();
#endif
  }

  /// Starts loading a packet into the next stage. A null one only keeps cp.async's groups in step.
  __device__ __forceinline__ void push(const Packet* packet) {
#if NK_HOPPER
    if (packet && threadIdx.x == 0) {
      Barrier& full = barrier(writer_.stage);
      full.arrive_expecting(kPacketBytes);
      bulk_load(address(writer_.stage), packet, kPacketBytes, full, evict_normal_policy());
    }
#else
#pragma unroll 8
    for (int i = threadIdx.x; packet && i < kPacketBytes / 16; i += kWarpgroupSize)
      copy_async_16(address(writer_.stage) + 16 * i, reinterpret_cast<const uint4*>(packet) + i);
    copy_async_commit();
#endif
    if (packet) writer_.advance();
  }

  /// Waits for the oldest packet, and gives its address.
  __device__ __forceinline__ uint32_t pop() {
#if NK_HOPPER
    barrier(reader_.stage).wait(reader_.parity);
#else
    copy_async_wait<kStages - 1>();
    __syncthreads();
#endif
    const uint32_t packet = address(reader_.stage);
    reader_.advance();
    return packet;
  }

 private:
  __device__ __forceinline__ uint32_t address(int stage) const { return base_ + stage * kStageBytes; }
#if NK_HOPPER
  __device__ __forceinline__ Barrier& barrier(int stage) const {
    return shared_at<Barrier>(address(stage) + kPacketBytes);
  }
#endif

  const uint32_t base_;
  RingPosition<kStages> writer_, reader_;
};

/// Starts sums = left times the transpose of a tile, plus sums if it `Accumulates`. A left operand of 64
/// columns meets T or P, which are triangular.
template <typename T, bool Accumulates = false, int Words>
__device__ __forceinline__ void start_transposed(float (&sums)[32], uint32_t (&left)[Words], uint32_t tile) {
#if NK_HOPPER
  pin_registers(left);
  if (Accumulates) pin_registers(sums);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < Words / 4; ++step)
    wgmma<T>(sums, left + 4 * step, WgmmaTile<kChunk>(tile).columns(step), Accumulates || step > 0);
  wgmma_commit();
#else
#pragma unroll
  for (float& sum : sums) sum = Accumulates ? sum : 0;
  multiply_transposed<T, Words == 16>(sums, left, tile);
#endif
}

/// Starts sums += left times a tile.
template <typename T>
__device__ __forceinline__ void start_product(float (&sums)[64], uint32_t (&left)[16], uint32_t tile) {
#if NK_HOPPER
  pin_registers(left);
  pin_registers(sums);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < 4; ++step)
    wgmma<T, true>(sums, left + 4 * step, WgmmaTile<kChunk>(tile).rows(step), true);
  wgmma_commit();
#else
#pragma unroll
  for (int block = 0; block < 16; block += 2) {
    const uint32_t own = tile + swizzled_offset<kChunk>(lane_index() % 16, block + lane_index() / 16);
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      uint32_t right[4];
      load_matrices_transposed(right, own + step * 16 * kPanelRowBytes);
      mma_16x8x16<T>(sums + 4 * block, left + 4 * step, right[0], right[1]);
      mma_16x8x16<T>(sums + 4 * block + 4, left + 4 * step, right[2], right[3]);
    }
  }
#endif
}

/// Waits for the product into `sums`, after which `Later` more were started.
template <int Later, int Count>
__device__ __forceinline__ void finish(float (&sums)[Count]) {
#if NK_HOPPER
  wgmma_wait<Later>();
  pin_registers(sums);
#endif
}

template <typename T, int Count>
__device__ __forceinline__ void pack(uint32_t (&left)[Count / 2], const float (&sums)[Count]) {
#pragma unroll
  for (int i = 0; i < Count / 2; ++i) left[i] = pack_pair<T>(sums[2 * i], sums[2 * i + 1]);
}

/// Multiplies each token's column of `sums` by that token's factor.
__device__ __forceinline__ void scale_tokens(float (&sums)[32], const float (&factors)[kChunk]) {
#pragma unroll
  for (int i = 0; i < 32; i += 2) {
    const auto pair = load_floats<2>(factors + i / 4 * 8 + lane_index() % 4 * 2);
    sums[i] *= pair[0];
    sums[i + 1] *= pair[1];
  }
}

template <typename T>
class Scan {
 public:
  /// `column` is the first of this warp's 16, counted over all heads.
  __device__ __forceinline__ Scan(const Params& p, const ChunkedSequence& sequence, int column)
      : p_(p), sequence_(sequence), column_(column) {}

  __device__ __forceinline__ void run(PacketRing& ring) {
    const int chunks = ceil_div(sequence_.tokens, kChunk);
    const auto push = [&](int chunk) {
      ring.push(chunk < chunks ? &sequence_.packet(p_, chunk, column_ / kHeadSize) : nullptr);
    };
#pragma unroll 1
    for (int chunk = 0; chunk < kStages; ++chunk) push(chunk);
    for_state_pairs([&](const float2& stored, float* own) {
      const float2 pair = sequence_.is_new ? float2{} : stored;
      own[0] = pair.x, own[1] = pair.y;
    });
    load_values(0);
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      step(ring.pop(), chunk * kChunk);
      __syncthreads();
      push(chunk + kStages);
    }
    for_state_pairs([](float2& stored, const float* own) { stored = {own[0], own[1]}; });
  }

 private:
  /// Row r of an accumulator's half h is this warp's column 4 (r / 2) + 2 h + r % 2. So a lane's values of
  /// one token are four neighbouring columns.
  template <typename Visit>
  __device__ __forceinline__ void for_state_pairs(Visit visit) {
    const int row = lane_index() / 4, column = column_ + row / 2 * 4 + row % 2;
    float* stored = p_.state(sequence_.slot, 0) + column * kHeadSize + lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < 32; ++i)
      visit(*reinterpret_cast<float2*>(stored + i % 2 * 2 * kHeadSize + i / 2 * 8), state_ + 2 * i);
  }

  /// Calls `visit(index, words, exists)` for this lane's words `index` and `index + 1` of a chunk's values or
  /// outputs. Words `index` of all lanes make up an 8 x 8 matrix, whose transpose is that pair of an
  /// accumulator.
  template <typename Visit>
  __device__ __forceinline__ void for_own_words(int first, Visit visit) {
    const int token = first + lane_index() / 4;
    T* address = p_.out.at<T>(sequence_.first_row + token, column_ + lane_index() % 4 * 4);
#pragma unroll
    for (int block = 0; block < 8; ++block, address += 8 * p_.out.stride)
      visit(2 * block, reinterpret_cast<uint2*>(address), token + block * 8 < sequence_.tokens);
  }

  __device__ __forceinline__ void load_values(int first) {
    for_own_words(first, [&](int i, const uint2* words, bool exists) {
      const uint2 loaded = exists ? *words : uint2{};
      values_[i] = loaded.x, values_[i + 1] = loaded.y;
    });
  }

  __device__ __forceinline__ void step(uint32_t address, int first) {
    const Packet& packet = shared_at<Packet>(address);
    const uint32_t keys = address + offsetof(Packet, keys), mixing = address + offsetof(Packet, mixing);
    uint32_t state[32], tokens[16], decayed[16];
    float updates[32], outputs[32];
    pack<T>(state, state_);
    start_transposed<T>(updates, state, keys);
    start_transposed<T>(outputs, state, address + offsetof(Packet, queries));
#pragma unroll
    for (int i = 0; i < 16; ++i) tokens[i] = transpose_matrix(values_[i]);
    load_values(first + kChunk);

    finish<1>(updates);
    scale_tokens(updates, packet.decays);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const float2 value = unpack_pair<T>(tokens[i]);
      tokens[i] = pack_pair<T>(value.x - updates[2 * i], value.y - updates[2 * i + 1]);
    }
    start_transposed<T>(updates, tokens, mixing);
    const float decay = packet.decays[kChunk - 1];
#pragma unroll
    for (float& element : state_) element *= decay;
    finish<1>(outputs);
    scale_tokens(outputs, packet.decays);

    finish<0>(updates);
    pack<T>(tokens, updates);
    start_transposed<T, true>(outputs, tokens, mixing + kPanelBytes);
    scale_tokens(updates, packet.remaining_decays);
    pack<T>(decayed, updates);
    start_product<T>(state_, decayed, keys);
    finish<1>(outputs);
    const auto word = [&](int i) {
      return transpose_matrix(pack_pair<T>(outputs[2 * i], outputs[2 * i + 1]));
    };
    for_own_words(first, [&](int i, uint2* words, bool exists) {
      const uint2 result{word(i), word(i + 1)};
      if (exists) *words = result;
    });
    finish<0>(state_);
  }

  const Params& p_;
  const ChunkedSequence sequence_;
  const int column_;
  float state_[64];
  /// The next chunk's values, not yet transposed.
  uint32_t values_[16];
};

template <typename T>
__device__ __forceinline__ void scan_chunks(const Params& p) {
  let_next_kernel_start();
  PacketRing ring;
  wait_for_earlier_kernels();
  const int sequence_tasks = p.value_heads * kHeadSize / kWgmmaRows;
#pragma unroll 1
  for (int task = blockIdx.x;; task += gridDim.x) {
    const int rank = task / sequence_tasks;
    const ChunkedSequence sequence = find_sequence(p, [&](int sequences, int) { return sequences > rank; });
    if (sequence.tokens == 0) return;
    Scan<T>(p, sequence, task % sequence_tasks * kWgmmaRows + warp_index() * 16).run(ring);
  }
}

}  // namespace

NK_16_BIT_KERNELS(scan_delta_chunks, __launch_bounds__(kWarpgroupSize, 1), scan_chunks)

}  // namespace nk::delta_rule
