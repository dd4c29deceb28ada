// Depthwise convolution, with a channel in each lane. The kernel is (height, width, channels).
#pragma once

#include "finish.hpp"
#include "window.hpp"

namespace binweights::runtime {
inline namespace BINWEIGHTS_ISA {

// Enough for a feeder to work at full speed, and few enough to stay in the cache.
inline constexpr size_t kFedPositions = 384;

inline Error check_depthwise_conv(const Call& call, Needs& needs) noexcept {
  if (const Error error = check_window(call, needs); error != Error::kOk) return error;
  const Operand& kernel = call.operands[kKernel];
  const std::int64_t taps = call.parameters[kSize] * call.parameters[kSize + 1];
  if (kernel.dims.count != taps * needs.n[3]) return Error::kBadInputShape;
  needs.scratch = room_to_widen(kernel);
  const size_t more = kFedPositions / call.operands[0].dims.n[2];
  needs.fed_rows = static_cast<std::uint32_t>(sweep_of(call, 0).extent + more);
  return check_finish(call, needs);
}

struct Depthwise {
  Sweep y, x;
  size_t channels;
  const float* in;
  const float* kernel;
  Finish finish;
};

// `kCount` neighbouring outputs, whose windows have the same taps inside the input.
template <size_t kCount>
inline void depthwise_outputs(const Depthwise& d, Taps rows, Taps columns, float* out) noexcept {
  const size_t step = d.x.stride * d.channels;
  const Finish finish = d.finish;
  for (size_t c = 0; c < d.channels; c += kLanes) {
    F32 sums[kCount] = {};
    for (size_t i = rows.first; i < rows.end; ++i) {
      const size_t row = (rows.origin + i * d.y.dilation) * d.x.in;
      for (size_t j = columns.first; j < columns.end; ++j) {
        const F32 weight = load_floats(d.kernel + (i * d.x.size + j) * d.channels + c);
        const float* in = d.in + (row + columns.origin + j * d.x.dilation) * d.channels + c;
#pragma GCC unroll 4
        for (size_t n = 0; n < kCount; ++n) {
          sums[n] = multiply_add(load_floats(in + n * step), weight, sums[n]);
        }
      }
    }
#pragma GCC unroll 4
    for (size_t n = 0; n < kCount; ++n) {
      store_finished(finish, c, sums[n], out + n * d.channels + c, d.channels - c);
    }
  }
}

// One output row of a 3x3 window. The nine weights stay in registers, and each input is loaded
// once and added to every window that covers it.
template <size_t kStep>
inline void depthwise_row_3x3(const Depthwise& d, Taps rows, float* out_row) noexcept {
  static constexpr float kZeros[kLanes] = {};
  const size_t channels = d.channels;
  const size_t width = d.x.in;
  const F32 low = splat(d.finish.low);
  const F32 high = splat(d.finish.high);
  for (size_t c = 0; c < channels; c += kLanes) {
    F32 w[3][3];
    const float* in[3];
    size_t step[3];
#pragma GCC unroll 3
    for (size_t i = 0; i < 3; ++i) {
      const bool inside = rows.first <= i && i < rows.end;
      in[i] = inside ? d.in + (rows.origin + i * d.y.dilation) * width * channels + c : kZeros;
      step[i] = inside ? channels : 0;
#pragma GCC unroll 3
      for (size_t j = 0; j < 3; ++j) w[i][j] = load_floats(d.kernel + (3 * i + j) * channels + c);
    }
    const F32 scale = d.finish.scale != nullptr ? load_floats(d.finish.scale + c) : splat(1);
    const F32 shift = d.finish.shift != nullptr ? load_floats(d.finish.shift + c) : F32{};
    F32 column[3];
    size_t x = 0 - d.x.before;  // Wraps round, to beyond the width.
    const auto next_column = [&]() __attribute__((always_inline)) {
      if (x < width) {
#pragma GCC unroll 3
        for (size_t i = 0; i < 3; ++i) column[i] = load_floats(in[i] + x * step[i]);
      } else {
        column[0] = column[1] = column[2] = F32{};
      }
      ++x;
    };
    const auto add = [&](size_t j, F32 sum) __attribute__((always_inline)) {
      sum = multiply_add(column[0], w[0][j], sum);
      return multiply_add(column[2], w[2][j], multiply_add(column[1], w[1][j], sum));
    };
    next_column();
    F32 sum = add(0, F32{});
    F32 following = {};
    if constexpr (kStep == 1) {
      next_column();
      sum = add(1, sum);
      following = add(0, F32{});
    }
    float* out = out_row + c;
    for (size_t left = d.x.out; left != 0; --left, out += channels) {
      if constexpr (kStep == 2) {
        next_column();
        sum = add(1, sum);
      }
      next_column();
      const F32 result = multiply_add(add(2, sum), scale, shift);
      store_floats(out, at_most(at_least(result, low), high), channels - c);
      if constexpr (kStep == 1) {
        sum = add(1, following);
        following = add(0, F32{});
      } else {
        sum = add(0, F32{});
      }
    }
  }
}

// The rows [first, end) of the input that are at hand.
struct Held {
  size_t first, end;
};

// Has the feeder compute further rows, if the window of output row `y` reaches past those held.
inline void feed(const Feeder& feeder, const Sweep& s, size_t y, Held& held) noexcept {
  const auto row_at = [&](size_t cell) { return smaller(larger(cell, s.before) - s.before, s.in); };
  const size_t first = row_at(y * s.stride);
  if (first == s.in || row_at(y * s.stride + s.extent) <= held.end) return;
  Call& part = *feeder.call;
  const size_t length = part.dims.count / s.in;
  const size_t kept = larger(held.end, first) - first;
  if (kept != 0) {
    const float* rows = feeder.band + (first - held.first) * length;
    std::memmove(feeder.band, rows, kept * length * sizeof(float));
  }
  held = {first, smaller<size_t>(first + feeder.rows, s.in)};
  part.out = feeder.band + kept * length;
  part.first_row = static_cast<std::uint32_t>(first + kept);
  part.end_row = static_cast<std::uint32_t>(held.end);
  feeder.run(part);
}

inline bool run_depthwise_conv(const Call& call) noexcept {
  // Without vectors there are too few registers for the special cases to repay their code.
#if defined(__SSE2__) || defined(__ARM_NEON)
  constexpr bool kHasVectors = true;
#else
  constexpr bool kHasVectors = false;
#endif
  float* scratch = call.scratch;
  const float* kernel = as_floats(call.operands[kKernel], scratch);
  const Depthwise d = {
      sweep_of(call, 0),       sweep_of(call, 1), call.dims.n[3], input(call), kernel,
      finish_of(call, scratch)};
  const bool is_3x3 = kHasVectors && d.y.size == 3 && d.x.size == 3 && d.x.dilation == 1 &&
                      d.x.stride <= 2 && !has(call, kResidual);
  Held held = {0, 0};
  for (size_t y = 0; y < d.y.out; ++y) {
    if (call.feeder.call != nullptr) feed(call.feeder, d.y, y, held);
    Taps rows = taps_at(d.y, y);
    rows.origin -= held.first;
    float* out = call.out + y * d.x.out * d.channels;
    if (is_3x3) {
      d.x.stride == 1 ? depthwise_row_3x3<1>(d, rows, out) : depthwise_row_3x3<2>(d, rows, out);
      continue;
    }
    for (size_t x = 0; x < d.x.out;) {
      const Taps columns = taps_at(d.x, x);
      if (kHasVectors && x + 4 <= d.x.out && columns.first == 0 &&
          taps_at(d.x, x + 3).end == d.x.size) {
        depthwise_outputs<4>(d, rows, columns, out + x * d.channels);
        x += 4;
      } else {
        depthwise_outputs<1>(d, rows, columns, out + x * d.channels);
        ++x;
      }
    }
  }
  return true;
}

inline constexpr Operator kDepthwiseConv = {Op::kDepthwiseConv, Sharing::kNever,
                                            check_depthwise_conv, run_depthwise_conv};

}  // namespace BINWEIGHTS_ISA
}  // namespace binweights::runtime
