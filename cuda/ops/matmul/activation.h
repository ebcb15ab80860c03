// The epilogue's activations, for the CPU and the GPU. They have no branches or library calls, since they run
// while the tensor cores wait. Their absolute error is within a few float32 roundings of the result.
#pragma once

#include <bit>
#include <cmath>

#include "problem.h"
#ifdef __CUDACC__
#include "primitives/numeric.cuh"
#endif

namespace nk::matmul {

/// On the CPU, `?:` on floats would become a branch, and keep its loop from being vectorised.
NK_ANYWHERE float choose(bool condition, float if_true, float if_false) {
#ifdef __CUDA_ARCH__
  return condition ? if_true : if_false;
#else
  const uint32_t mask = -uint32_t{condition};
  return std::bit_cast<float>((std::bit_cast<uint32_t>(if_true) & mask) |
                              (std::bit_cast<uint32_t>(if_false) & ~mask));
#endif
}

NK_ANYWHERE float power_of_two(float x) {
#ifdef __CUDA_ARCH__
  return fast_exp2(x);
#else
  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits. A Taylor series covers the fraction.
  constexpr float kRounder = 0x1.8p23f;
  x = choose(x < -127.f, -127.f, x);
  x = choose(x > 128.f, 128.f, x);
  const float rounded = x + kRounder, y = (x - (rounded - kRounder)) * kLn2;
  const float fraction =
      1 + y * (1 + y * (1 / 2.f + y * (1 / 6.f + y * (1 / 24.f + y * (1 / 120.f + y * (1 / 720.f))))));
  return fraction * std::bit_cast<float>((std::bit_cast<uint32_t>(rounded) + 127) << 23);
#endif
}

/// 1 / (1 + 2^x).
NK_ANYWHERE float logistic_of_power(float x) {
  const float divisor = 1 + power_of_two(x);
#ifdef __CUDA_ARCH__
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(divisor));
  return reciprocal;
#else
  return 1 / divisor;
#endif
}

/// Keeps NaN, as PyTorch's does.
NK_ANYWHERE float relu(float x) { return choose(x < 0, 0, x); }

/// x Φ(x) = relu(x) - |x| Φ(-|x|). The polynomial is a minimax fit of log2 Φ(-|x|), weighted by the error
/// that it causes in the result, which is at most 1.3e-7.
NK_ANYWHERE float gelu(float x) {
  const float size = choose(fabsf(x) < 15.5f, fabsf(x), 15.5f);
  float power = 2.66193078e-05f * size - 0.000711331004f;
  power = power * size + 0.00788647033f;
  power = power * size - 0.0531060822f;
  power = power * size - 0.459001434f;
  power = power * size - 1.15112773f;
  return relu(x) - size * power_of_two(power * size - 1);
}

/// (1 + tanh(u)) / 2 is the logistic function of 2u.
NK_ANYWHERE float gelu_tanh(float x) {
  constexpr float kLinear = -2 * 0.7978845608f * kLog2E, kCubic = kLinear * 0.044715f;
  return x * logistic_of_power(x * (kLinear + kCubic * x * x));
}

NK_ANYWHERE float sigmoid(float x) { return logistic_of_power(-kLog2E * x); }

template <int Count, typename Function>
NK_ANYWHERE void transform(float* values, Function function) {
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
  for (int i = 0; i < Count; ++i) values[i] = function(values[i]);
}

template <int Count>
NK_ANYWHERE void activate(Activation activation, float* values) {
  switch (activation) {
    case Activation::kNone:
      return;
    case Activation::kRelu:
      return transform<Count>(values, [](float x) { return relu(x); });
    case Activation::kGelu:
      return transform<Count>(values, [](float x) { return gelu(x); });
    case Activation::kGeluTanh:
      return transform<Count>(values, [](float x) { return gelu_tanh(x); });
    case Activation::kSilu:
      return transform<Count>(values, [](float x) { return x * sigmoid(x); });
    case Activation::kSigmoid:
      return transform<Count>(values, [](float x) { return sigmoid(x); });
  }
}

}  // namespace nk::matmul
