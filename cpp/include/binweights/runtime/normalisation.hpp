// Batch, layer and local response normalisation, and softmax.
#pragma once

#include "finish.hpp"
#include "functions.hpp"

namespace binweights::runtime {
inline namespace BINWEIGHTS_ISA {

inline bool run_batch_norm(const Call& call) noexcept {
  float* scratch = call.scratch;
  finish_all(call, finish_of(call, scratch), input(call));
  return true;
}

// Parameter 0 is the number of trailing axes that are normalised together.
inline size_t layer_norm_length(const Call& call) noexcept {
  size_t length = 1;
  for (size_t axis = kMaxAxes - size_parameter(call, 0); axis < kMaxAxes; ++axis) {
    length *= call.operands[0].dims.n[axis];
  }
  return length;
}

inline Error check_layer_norm(const Call& call, Needs& needs) noexcept {
  if (!within(call.parameters[0], 1, kMaxAxes)) return Error::kBadGraph;
  const size_t length = layer_norm_length(call);
  needs.scratch = room_to_widen(call.operands[kGamma]) + room_to_widen(call.operands[kBeta]);
  const bool fits = is_absent_or(call, kGamma, length) && is_absent_or(call, kBeta, length);
  return fits ? Error::kOk : Error::kBadInputShape;
}

inline bool run_layer_norm(const Call& call) noexcept {
  const size_t length = layer_norm_length(call);
  const auto count = static_cast<float>(length);
  float* scratch = call.scratch;
  const float* gamma = as_floats(call.operands[kGamma], scratch);
  const float* beta = as_floats(call.operands[kBeta], scratch);
  for (size_t row = 0; row < call.dims.count; row += length) {
    const float* in = input(call) + row;
    const float mean = total(length, [=](size_t i) { return load_floats(in + i); }) / count;
    const auto centred = [=](size_t i) { return load_floats(in + i) - mean; };
    const float variance = total(length, [=](size_t i) { return centred(i) * centred(i); }) / count;
    const F32 factor = 1 / simd::square_root(splat(variance + real_parameter(call, kEpsilon)));
    generate(call.out + row, length, [=](size_t i) {
      F32 y = centred(i) * factor;
      if (gamma != nullptr) y *= load_floats(gamma + i);
      return beta != nullptr ? y + load_floats(beta + i) : y;
    });
  }
  return true;
}

// The parameters are the window's size, and bias, alpha and beta.
inline Error check_lrn(const Call& call, Needs& needs) noexcept {
  if (!within(call.parameters[0], 1, 1 << 14)) return Error::kBadGraph;
  needs.scratch = call.operands[0].dims.n[3] + size_parameter(call, 0);
  return Error::kOk;
}

inline bool run_lrn(const Call& call) noexcept {
  const size_t channels = call.dims.n[3];
  const size_t size = size_parameter(call, 0);
  float* squares = call.scratch;  // With zeros on both sides.
  clear(squares, channels + size);
  for (size_t row = 0; row < call.dims.count; row += channels) {
    const float* in = input(call) + row;
    generate(squares + (size - 1) / 2, channels,
             [=](size_t c) { return load_floats(in + c) * load_floats(in + c); });
    generate(call.out + row, channels, [&](size_t c) {
      F32 sum = {};
      for (size_t i = 0; i < size; ++i) sum += load_floats(squares + c + i);
      const F32 base = real_parameter(call, 1) + real_parameter(call, 2) * sum;
      return load_floats(in + c) * exponential(logarithm(base) * -real_parameter(call, 3));
    });
  }
  return true;
}

inline Error check_softmax(const Call& /*call*/, Needs& /*needs*/) noexcept { return Error::kOk; }

// Along the last axis. Parameter 0 asks for the logarithm.
inline bool run_softmax(const Call& call) noexcept {
  const size_t length = call.dims.n[3];
  for (size_t row = 0; row < call.dims.count; row += length) {
    const float* in = input(call) + row;
    float* out = call.out + row;
    float top = in[0];
    for (size_t i = 1; i < length; ++i) top = larger(top, in[i]);
    const auto shifted = [=](size_t i) { return load_floats(in + i) - top; };
    const F32 sum = splat(total(length, [=](size_t i) { return exponential(shifted(i)); }));
    const bool logarithmic = call.parameters[0] != 0;
    generate(out, length, [=](size_t i) {
      return logarithmic ? shifted(i) - logarithm(sum) : exponential(shifted(i)) / sum;
    });
  }
  return true;
}

inline constexpr Operator kBatchNorm = {Op::kBatchNorm, Sharing::kIfLastUse, check_finish,
                                        run_batch_norm};
inline constexpr Operator kLayerNorm = {Op::kLayerNorm, Sharing::kIfLastUse, check_layer_norm,
                                        run_layer_norm};
inline constexpr Operator kLrn = {Op::kLrn, Sharing::kIfLastUse, check_lrn, run_lrn};
inline constexpr Operator kSoftmax = {Op::kSoftmax, Sharing::kIfLastUse, check_softmax,
                                      run_softmax};

}  // namespace BINWEIGHTS_ISA
}  // namespace binweights::runtime
