// Pooling and upsampling.
#pragma once

#include "window.hpp"

namespace binweights::runtime {
inline namespace BINWEIGHTS_ISA {

enum PoolParameter : std::uint8_t { kAverage = 11, kGlobal };

inline Sweep pool_sweep(const Call& call, size_t axis) noexcept {
  if (call.parameters[kGlobal] == 0) return sweep_of(call, axis);
  const size_t in = call.operands[0].dims.n[1 + axis];
  return {in, 1, in, 1, 1, in, 0};
}

inline Error check_pool(const Call& call, Needs& needs) noexcept {
  if (call.parameters[kGlobal] != 0) {
    needs.n[1] = needs.n[2] = 1;
    return is_image(call.operands[0].dims) ? Error::kOk : Error::kBadInputShape;
  }
  for (size_t axis = 0; axis < 2; ++axis) {  // No window may lie wholly in the padding.
    const std::int32_t* p = call.parameters + axis;
    if (p[kDilation] != 1 || larger(p[kBefore], p[kAfter]) >= p[kSize]) return Error::kBadGraph;
  }
  return check_window(call, needs);
}

inline bool run_pool(const Call& call) noexcept {
  const Sweep down = pool_sweep(call, 0);
  const Sweep across = pool_sweep(call, 1);
  const size_t channels = call.dims.n[3];
  const size_t pitch = across.in * channels;
  const bool average = call.parameters[kAverage] != 0;
  float* out = call.out;
  for (size_t y = 0; y < down.out; ++y) {
    const Taps rows = taps_at(down, y);
    const size_t height = rows.end - rows.first;
    for (size_t x = 0; x < across.out; ++x, out += channels) {
      const Taps columns = taps_at(across, x);
      const size_t width = columns.end - columns.first;
      const float* corner = input(call) + (rows.origin + rows.first) * pitch +
                            (columns.origin + columns.first) * channels;
      generate(out, channels, [=](size_t c) {
        F32 result = average ? F32{} : splat(-kInfinity);
        for (size_t i = 0; i < height; ++i) {
          const float* in = corner + i * pitch + c;
          if (average) {
            F32 sum = {};  // Summing by rows keeps large images accurate.
            for (size_t j = 0; j < width; ++j) sum += load_floats(in + j * channels);
            result += sum;
          } else {
            for (size_t j = 0; j < width; ++j) {
              result = at_least(load_floats(in + j * channels), result);
            }
          }
        }
        return average ? result / static_cast<float>(height * width) : result;
      });
    }
  }
  return true;
}

// The parameters are the factors of the last three axes, and whether to interpolate.
inline constexpr size_t kBilinear = 3;

inline Error check_upsample(const Call& call, Needs& needs) noexcept {
  for (size_t axis = 0; axis < 3; ++axis) {
    if (call.parameters[axis] < 1) return Error::kBadGraph;
    needs.n[1 + axis] *= call.parameters[axis];
  }
  if (call.parameters[kBilinear] != 0 && call.parameters[2] != 1) return Error::kBadGraph;
  return needs.n[0] == 1 ? Error::kOk : Error::kBadInputShape;
}

// The two inputs on either side of an output's centre, and the share of the second.
struct Between {
  size_t first, second;
  float share;
};

inline Between between(size_t position, size_t factor, size_t length) noexcept {
  const size_t halves = larger(2 * position + 1, factor) - factor;
  const size_t first = halves / (2 * factor);
  return {first, smaller(first + 1, length - 1),
          static_cast<float>(halves % (2 * factor)) / static_cast<float>(2 * factor)};
}

inline bool run_upsample(const Call& call) noexcept {
  const Dims& in = call.operands[0].dims;
  const size_t tall = size_parameter(call, 0);
  const size_t wide = size_parameter(call, 1);
  const size_t deep = size_parameter(call, 2);
  const size_t channels = call.dims.n[3];
  const auto at = [&](size_t y, size_t x) { return input(call) + (y * in.n[2] + x) * in.n[3]; };
  float* out = call.out;
  for (size_t y = 0; y < call.dims.n[1]; ++y) {
    const Between row = between(y, tall, in.n[1]);
    for (size_t x = 0; x < call.dims.n[2]; ++x, out += channels) {
      if (call.parameters[kBilinear] != 0) {
        const Between column = between(x, wide, in.n[2]);
        generate(out, channels, [&](size_t c) {
          const auto along = [&](size_t line) {
            const F32 left = load_floats(at(line, column.first) + c);
            return left + (load_floats(at(line, column.second) + c) - left) * column.share;
          };
          const F32 top = along(row.first);
          return top + (along(row.second) - top) * row.share;
        });
        continue;
      }
      const float* nearest = at(y / tall, x / wide);
      if (deep == 1) {
        generate(out, channels, [=](size_t c) { return load_floats(nearest + c); });
        continue;
      }
      for (size_t c = 0; c < in.n[3]; ++c) {
        generate(out + c * deep, deep, [=](size_t /*i*/) { return splat(nearest[c]); });
      }
    }
  }
  return true;
}

inline constexpr Operator kPool = {Op::kPool, Sharing::kNever, check_pool, run_pool};
inline constexpr Operator kUpsample = {Op::kUpsample, Sharing::kNever, check_upsample,
                                       run_upsample};

}  // namespace BINWEIGHTS_ISA
}  // namespace binweights::runtime
