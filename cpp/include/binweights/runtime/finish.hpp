// What a dense or convolutional node does to its sums while they are still in registers: the
// bias, a batch normalisation, a residual input, and a clamp such as ReLU, in that order.
#pragma once

#include "kernel.hpp"

namespace binweights::runtime {
inline namespace BINWEIGHTS_ISA {

enum FinishParameter : std::uint8_t { kMoments = 12, kEpsilon, kLow, kHigh };
inline constexpr size_t kResidual = 1;  // An input slot.

// y = clamp(sum * scale + shift + residual), where each array may be null.
struct Finish {
  const float* scale;  // These two have a value for each channel. A scale needs a shift.
  const float* shift;
  const float* residual;  // Laid out as `out` is.
  const float* out;
  float low;
  float high;
};

// `needs` must hold the output's shape already.
inline Error check_finish(const Call& call, Needs& needs) noexcept {
  const auto channels = static_cast<size_t>(needs.n[3]);
  const bool moments = call.parameters[kMoments] != 0;
  const bool normalises = has(call, kMean);
  if (has(call, kVariance) != (normalises && !moments) ||
      (!normalises && (has(call, kGamma) || has(call, kBeta)))) {
    return Error::kBadGraph;
  }
  for (size_t slot = kBias; slot < kSlots; ++slot) {
    if (!is_absent_or(call, slot, slot == kMean && moments ? 2 * channels : channels)) {
      return Error::kBadInputShape;
    }
    needs.scratch += room_to_widen(call.operands[slot]);
  }
  if (normalises) needs.scratch += 2 * whole(channels);
  for (size_t axis = 0; axis < kMaxAxes && has(call, kResidual); ++axis) {
    if (call.operands[kResidual].dims.n[axis] != needs.n[axis]) return Error::kBadInputShape;
  }
  return Error::kOk;
}

// Moves `scratch` on by what check_finish asked for. Folding the normalisation on every run costs
// little beside the layer itself, and keeps nothing in the arena between runs.
inline Finish finish_of(const Call& call, float*& scratch) noexcept {
  const float* values[kSlots];
  for (size_t slot = kBias; slot < kSlots; ++slot) {
    values[slot] = as_floats(call.operands[slot], scratch);
  }
  Finish finish = {nullptr,
                   values[kBias],
                   input(call, kResidual),
                   call.out,
                   real_parameter(call, kLow),
                   real_parameter(call, kHigh)};
  if (!has(call, kMean)) return finish;

  const size_t channels = call.dims.n[3];
  float* scale = scratch;
  float* shift = scale + whole(channels);
  scratch = shift + whole(channels);
  const bool moments = !has(call, kVariance);  // Rows of the mean and sigma, as in MatConvNet.
  for (size_t c = 0; c < channels && moments; ++c) {
    shift[c] = values[kMean][2 * c];
    scale[c] = values[kMean][2 * c + 1];
  }
  const float epsilon = real_parameter(call, kEpsilon);
  for (size_t c = 0; c < channels; c += kLanes) {
    const auto get = [&](size_t slot, float otherwise) {
      return values[slot] != nullptr ? load_floats(values[slot] + c) : splat(otherwise);
    };
    const F32 mean = moments ? load_floats(shift + c) : get(kMean, 0);
    const F32 sigma =
        moments ? load_floats(scale + c) : simd::square_root(get(kVariance, 1) + epsilon);
    const F32 factor = get(kGamma, 1) / sigma;
    store_floats(scale + c, factor);
    store_floats(shift + c, multiply_add(get(kBias, 0) - mean, factor, get(kBeta, 0)));
  }
  finish.scale = scale;
  finish.shift = shift;
  return finish;
}

// Finishes the vector of sums that starts at `channel`, and stores `count` of them at `out`.
inline void store_finished(const Finish& finish, size_t channel, F32 sums, float* out,
                           size_t count) noexcept {
  if (finish.scale != nullptr) sums *= load_floats(finish.scale + channel);
  if (finish.shift != nullptr) sums += load_floats(finish.shift + channel);
  if (finish.residual != nullptr) sums += load_floats(finish.residual + (out - finish.out));
  store_floats(out, at_most(at_least(sums, splat(finish.low)), splat(finish.high)), count);
}

// A pass of its own over all of the call's output. `in` may be that output.
inline void finish_all(const Call& call, const Finish finish, const float* in) noexcept {
  const size_t channels = call.dims.n[3];
  for (size_t row = 0; row < call.dims.count; row += channels) {
    for (size_t c = 0; c < channels; c += kLanes) {
      store_finished(finish, c, load_floats(in + row + c), call.out + row + c, channels - c);
    }
  }
}

}  // namespace BINWEIGHTS_ISA
}  // namespace binweights::runtime
