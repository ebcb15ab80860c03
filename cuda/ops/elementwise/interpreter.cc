// Each instruction runs over a block of elements before the next one starts. So its loop is vectorised, the
// cost of decoding it is shared by the block, and intermediate results stay in the L1 cache.
#include "interpreter.h"

#include <algorithm>

#include "cpu/threads.h"
#include "cpu/vectors.h"
#include "memory.h"
#include "primitives.h"

namespace nk::elementwise {
namespace {

constexpr int kBlockLength = 256;
/// Loops run over a multiple of this many lanes, so they need no scalar tail. Spare lanes hold stale values,
/// on which no primitive may trap.
constexpr int kLaneMultiple = 16;
/// A thread takes about this many instructions times elements at a time.
constexpr int64_t kWorkPerTask = 1 << 18;

/// The padding spreads the registers over the cache's sets.
struct alignas(64) Register {
  uint64_t lanes[kBlockLength + 8];
};

struct Block {
  Register* registers;
  int64_t first;
  int length;

  int lanes() const { return (length + kLaneMultiple - 1) / kLaneMultiple * kLaneMultiple; }

  template <class T>
  T* at(int index) const {
    return reinterpret_cast<T*>(registers[index].lanes);
  }

  /// Sets lane i of a register to `value(i)`.
  template <class Value>
  void set(int index, Value value) const {
    auto* result = at<decltype(value(0))>(index);
    const int count = lanes();
#pragma GCC ivdep
    for (int i = 0; i < count; ++i) result[i] = value(i);
  }
};

/// Calls `use(T{})` with the C++ type of a lane type.
template <class Use>
void with_type(int type, Use use) {
  switch (type) {
    case lane_types::kF32:
      return use(float{});
    case lane_types::kF64:
      return use(double{});
    case lane_types::kS32:
      return use(int32_t{});
    case lane_types::kS64:
      return use(int64_t{});
    default:
      return use(uint64_t{});
  }
}

template <class T>
void compute(const Instruction& step, const Block& block) {
  auto set = [&](auto value) { block.set(step.result, value); };
  switch (step.op) {
    case opcodes::kIndex:
      return set([first = block.first](int i) { return first + i; });
    case opcodes::kSelect:
      return set(
          [holds = block.at<int32_t>(step.a), b = block.at<T>(step.b), c = block.at<T>(step.c)](int i) {
            const T if_true = b[i], if_false = c[i];
            return holds[i] ? if_true : if_false;
          });
    case opcodes::kConvert:
      return with_type(step.b, [&]<class From>(From) {
        set([a = block.at<From>(step.a)](int i) { return convert<T>(a[i]); });
      });
    default:
      const T *a = block.at<T>(step.a), *b = block.at<T>(step.b), *c = block.at<T>(step.c);
      with_primitive<T>(step.op,
                        [&](auto primitive) { set([=](int i) { return primitive(a[i], b[i], c[i]); }); });
  }
}

void run_block(std::span<const Instruction> code, const DLTensor* tensors, const Block& block) {
  for (size_t at = 0; at < code.size(); ++at) {
    const Instruction& step = code[at];
    if (step.op == opcodes::kLoad) {
      load(block.at<void>(step.result), tensors[step.a], block.first, block.length);
    } else if (step.op == opcodes::kStore) {
      store(tensors[0], block.first, block.length, block.at<void>(step.a));
    } else if (step.op == opcodes::kSkipUnless) {
      int32_t any = 0;
      for (int i = 0; i < block.length; ++i) any |= block.at<int32_t>(step.a)[i];
      if (!any) at += step.b;
    } else {
      with_type(step.type, [&]<class T>(T) { compute<T>(step, block); });
    }
  }
}

void set_up(const Instruction& step, const uint64_t* numbers, const Block& block) {
  const uint64_t bits = step.op == opcodes::kNumber
                            ? numbers[step.a]
                            : uint64_t{static_cast<uint32_t>(step.b)} << 32 | static_cast<uint32_t>(step.a);
  if (step.type == lane_types::kF32 || step.type == lane_types::kS32) {
    block.set(step.result, [bits](int) { return static_cast<uint32_t>(bits); });
  } else {
    block.set(step.result, [bits](int) { return bits; });
  }
}

}  // namespace

Interpreter::Interpreter(std::span<const Instruction> code) : code_(code.begin(), code.end()) {
  for (const Instruction& step : code) {
    setup_length_ += step.op == opcodes::kConstant || step.op == opcodes::kNumber;
    register_count_ = std::max(register_count_, step.result + 1);
  }
}

void Interpreter::run(std::span<const DLTensor> tensors, std::span<const uint64_t> numbers) const {
  const std::span<const Instruction> code = code_;
  int64_t count = 1;
  for (int dim = 0; dim < tensors[0].ndim; ++dim) count *= tensors[0].shape[dim];
  const int64_t blocks_per_task = std::max<int64_t>(kWorkPerTask / kBlockLength / code.size(), 16);

  cpu::parallel_for(count, blocks_per_task * kBlockLength, [&](int64_t begin, int64_t end) {
    thread_local std::vector<Register> registers;
    if (std::ssize(registers) < register_count_) registers.resize(register_count_);
    auto block_at = [end, memory = registers.data()](int64_t first) {
      return Block{memory, first, static_cast<int>(std::min<int64_t>(kBlockLength, end - first))};
    };
    cpu::with_vectors([&]<int>() {
      for (const Instruction& step : code.first(setup_length_)) set_up(step, numbers.data(), block_at(begin));
      for (int64_t first = begin; first < end; first += kBlockLength) {
        run_block(code.subspan(setup_length_), tensors.data(), block_at(first));
      }
    });
  });
}

}  // namespace nk::elementwise
