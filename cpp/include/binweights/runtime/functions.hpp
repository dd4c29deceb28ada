// The activation functions, on vectors and without libm. They are good to a few float32 ulps.
#pragma once

#include "kernel.hpp"

namespace binweights::runtime {
inline namespace BINWEIGHTS_ISA {

template <size_t kCount>
inline F32 polynomial(F32 x, const float (&highest_first)[kCount]) noexcept {
  F32 y = splat(highest_first[0]);
  for (size_t i = 1; i < kCount; ++i) y = multiply_add(y, x, splat(highest_first[i]));
  return y;
}

inline F32 clamp(F32 x, float low, float high) noexcept {
  return at_most(at_least(x, splat(low)), splat(high));
}

inline F32 magnitude(F32 x) noexcept { return simd::bit_cast<F32>(simd::magnitude_bits(x)); }

// exp(x) - minus, for a `minus` of 0 or 1. Values below float32's normal range become zero.
inline F32 exp_minus(F32 x, float minus) noexcept {
  // exp(x) = 2^n * exp(r). The power is built as 2^(n-1), since 2^128 does not exist.
  x = clamp(x, -87.5F, 89);
  const F32 biased = at_least(F32{}, multiply_add(x, splat(1.44269504F), splat(126.5F)));
  const auto exponent = simd::convert<simd::I32>(biased);
  const F32 n = simd::convert<F32>(exponent - 126);
  const F32 r = multiply_add(n, splat(2.12194440e-4F), multiply_add(n, splat(-0.693359375F), x));
  static constexpr float kSeries[] = {1 / 5040.F, 1 / 720.F, 1 / 120.F, 1 / 24.F, 1 / 6.F, 0.5F};
  const F32 rest = multiply_add(r * r, polynomial(r, kSeries), r);
  const auto half = simd::bit_cast<F32>(exponent << 23);
  return multiply_add(half, rest, half - 0.5F * minus) * 2;
}

inline F32 exponential(F32 x) noexcept { return exp_minus(x, 0); }
inline F32 sigmoid(F32 x) noexcept { return 1 / (1 + exponential(-x)); }

inline F32 hyperbolic_tangent(F32 x) noexcept {
  const F32 m = exp_minus(at_most(x, splat(10)) * 2, 1);
  return m / (m + 2);
}

// log(1 + x), for x from 0 to 1.
inline F32 log_one_plus(F32 x) noexcept {
  static constexpr float kSeries[] = {2 / 13.F, 2 / 11.F, 2 / 9.F, 2 / 7.F, 2 / 5.F, 2 / 3.F, 2};
  const F32 s = x / (x + 2);
  return s * polynomial(s * s, kSeries);
}

// For normal numbers above zero.
inline F32 logarithm(F32 x) noexcept {
  const auto bits = simd::bit_cast<simd::I32>(x);
  const auto mantissa = simd::bit_cast<F32>((bits & 0x007FFFFF) | 0x3F800000);
  const F32 exponent = simd::convert<F32>((bits >> 23) - 127);
  return multiply_add(exponent, splat(0.693147181F), log_one_plus(mantissa - 1));
}

inline F32 softplus(F32 x) noexcept {
  return at_least(x, F32{}) + log_one_plus(exponential(-magnitude(x)));
}

// The normal distribution's integral, by Abramowitz and Stegun's formula 7.1.26.
inline F32 normal_integral(F32 x) noexcept {
  static constexpr float kSeries[] = {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F,
                                      0.254829592F};
  const F32 t = 1 / (1 + 0.231641888F * magnitude(x));
  const F32 tail = 0.5F * t * polynomial(t, kSeries) * exponential(-0.5F * x * x);
  return x > 0 ? 1 - tail : tail;
}

// The numbers are part of the file format.
enum class Function : std::uint8_t {
  kAffine = 0,
  kClip = 1,
  kLeakyRelu = 2,
  kSigmoid = 3,
  kHardSigmoid = 4,
  kTanh = 5,
  kSilu = 6,
  kHardSilu = 7,
  kElu = 8,
  kGelu = 9,
  kGeluTanh = 10,
  kSoftplus = 11,
  kSoftsign = 12,
  kMish = 13,
  kExp = 14,
  kSqrt = 15,
};

// An activation takes three parameters: the function, alpha and beta.
inline bool is_activation(const Call& call, size_t first) noexcept {
  return within(call.parameters[first], 0, static_cast<std::int32_t>(Function::kSqrt));
}

inline void activate(const Call& call, size_t first, const float* in, float* out,
                     size_t count) noexcept {
  const auto function = static_cast<Function>(call.parameters[first]);
  const float alpha = real_parameter(call, first + 1);
  const float beta = real_parameter(call, first + 2);
  generate(out, count, [=](size_t i) {
    const F32 x = load_floats(in + i);
    switch (function) {
      case Function::kAffine: return x * alpha + beta;
      case Function::kClip: return clamp(x, alpha, beta);
      case Function::kLeakyRelu: return x > 0 ? x : x * alpha;
      case Function::kSigmoid: return sigmoid(x);
      case Function::kHardSigmoid: return clamp(x * alpha + beta, 0, 1);
      case Function::kTanh: return hyperbolic_tangent(x);
      case Function::kSilu: return x * sigmoid(x);
      case Function::kHardSilu: return x * clamp(x * (1 / 6.F) + 0.5F, 0, 1);
      case Function::kElu: return (x > 0 ? x : exp_minus(x, 1) * alpha) * beta;
      case Function::kGelu: return x * normal_integral(x);
      case Function::kGeluTanh: return x * sigmoid(1.59576912F * (x + 0.044715F * x * x * x));
      case Function::kSoftplus: return softplus(x);
      case Function::kSoftsign: return x / (1 + magnitude(x));
      case Function::kMish: return x * hyperbolic_tangent(softplus(x));
      case Function::kExp: return exponential(x);
      case Function::kSqrt: break;
    }
    return simd::square_root(x);
  });
}

}  // namespace BINWEIGHTS_ISA
}  // namespace binweights::runtime
