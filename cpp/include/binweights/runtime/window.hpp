// The geometry of convolutions and pools. A sequence is an image that is one row high.
#pragma once

#include "kernel.hpp"

namespace binweights::runtime {
inline namespace BINWEIGHTS_ISA {

// Each but kSame is a pair: for the height, then for the width.
enum WindowParameter : std::uint8_t {
  kSize = 0,
  kStride = 2,
  kDilation = 4,
  kBefore = 6,
  kAfter = 8,
  kSame = 10,
};
inline constexpr std::int32_t kMaxWindow = 1 << 14;  // Keeps all arithmetic within 32 bits.

inline bool is_window(const Call& call, std::int32_t least_padding = 0) noexcept {
  for (size_t i = 0; i < kSame; ++i) {
    if (!within(call.parameters[i], i < kBefore ? 1 : least_padding, kMaxWindow)) return false;
  }
  return true;
}

inline bool is_image(const Dims& dims) noexcept { return dims.rank == 2 || dims.rank == 3; }

// A window's movement along one axis.
struct Sweep {
  size_t in, out;  // Lengths. `out` is 0 if the window does not fit.
  size_t size, stride, dilation;
  size_t extent;  // The size, with the gaps of dilation.
  size_t before;
};

// The cells that `outputs` consecutive windows cover.
inline size_t span_of(const Sweep& s, size_t outputs) noexcept {
  return (outputs - 1) * s.stride + s.extent;
}

inline Sweep sweep_of(const Call& call, size_t axis) noexcept {
  const auto get = [&](size_t number) { return size_parameter(call, number + axis); };
  const size_t in = call.operands[0].dims.n[1 + axis];
  Sweep s = {in, 0, get(kSize), get(kStride), get(kDilation), 0, get(kBefore)};
  s.extent = (s.size - 1) * s.dilation + 1;
  if (call.parameters[kSame] != 0) {  // An odd cell of padding goes after, as in TensorFlow.
    s.out = (in + s.stride - 1) / s.stride;
    s.before = (larger(span_of(s, s.out), in) - in) / 2;
  } else if (const size_t length = s.before + in + get(kAfter); length >= s.extent) {
    s.out = (length - s.extent) / s.stride + 1;
  }
  return s;
}

// Checks the window, and sets the output's height and width.
inline Error check_window(const Call& call, Needs& needs) noexcept {
  if (!is_window(call)) return Error::kBadGraph;
  needs.n[1] = static_cast<std::int64_t>(sweep_of(call, 0).out);
  needs.n[2] = static_cast<std::int64_t>(sweep_of(call, 1).out);
  const bool fits = is_image(call.operands[0].dims) && needs.n[1] != 0 && needs.n[2] != 0;
  return fits ? Error::kOk : Error::kBadInputShape;
}

// The taps [first, end) of one window that fall inside the input, perhaps none.
struct Taps {
  size_t origin;  // Where tap 0 would be. Within the leading padding, this has wrapped round.
  size_t first, end;
};

inline Taps taps_at(const Sweep& s, size_t position) noexcept {
  const size_t start = position * s.stride;  // Counted from the start of the padding.
  const auto taps_before = [&](size_t cell) {
    if (cell <= start) return size_t{0};
    return s.dilation == 1 ? cell - start : (cell - start + s.dilation - 1) / s.dilation;
  };
  return {start - s.before, taps_before(s.before), smaller(taps_before(s.before + s.in), s.size)};
}

}  // namespace BINWEIGHTS_ISA
}  // namespace binweights::runtime
