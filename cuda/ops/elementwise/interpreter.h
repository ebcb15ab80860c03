// Runs an elementwise program on the CPU. lib/ops/elementwise writes the programs.
#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <span>
#include <vector>

namespace nk::elementwise {

/// `result = op(a, b, c)` on registers, with these exceptions:
///
///   constant     a and b are the low and high halves of the value
///   number       a is an index into the call's numbers
///   load         a is an index into the call's tensors
///   store        writes register a to the first tensor
///   convert      b is the type of a
///   skipUnless   b counts the instructions to skip when register a is zero for every element
///
/// A comparison gives an s32 of 0 or 1, and its `type` is that of its operands.
struct Instruction {
  int32_t op, type, result, a, b, c;
};

class Interpreter {
 public:
  /// Constants and numbers come first in `code`, and nothing overwrites their registers.
  explicit Interpreter(std::span<const Instruction> code);

  /// The tensors have one shape, which is given innermost dimension first and has no zero in it. Each of
  /// `numbers` holds a value of its instruction's type in its low bytes.
  void run(std::span<const DLTensor> tensors, std::span<const uint64_t> numbers) const;

 private:
  std::vector<Instruction> code_;
  size_t setup_length_ = 0;
  int register_count_ = 0;
};

}  // namespace nk::elementwise
