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
  std::int32_t in, out;  // Lengths. `out` is 0 if the window does not fit.
  std::int32_t size, stride, dilation;
  std::int32_t extent;  // The size, with the gaps of dilation.
  std::int32_t before;
};

inline Sweep sweep_of(const Call& call, size_t axis) noexcept {
  const std::int32_t* p = call.parameters + axis;
  const auto in = static_cast<std::int32_t>(call.operands[0].dims.n[1 + axis]);
  Sweep s = {in, 0, p[kSize], p[kStride], p[kDilation], 0, p[kBefore]};
  s.extent = (s.size - 1) * s.dilation + 1;
  if (call.parameters[kSame] != 0) {  // An odd cell of padding goes after, as in TensorFlow.
    s.out = (in + s.stride - 1) / s.stride;
    s.before = larger<std::int32_t>((s.out - 1) * s.stride + s.extent - in, 0) / 2;
  } else if (const std::int32_t slack = in + s.before + p[kAfter] - s.extent; slack >= 0) {
    s.out = slack / s.stride + 1;
  }
  return s;
}

// The cells that `outputs` consecutive windows cover.
inline size_t span_of(const Sweep& s, size_t outputs) noexcept {
  return (outputs - 1) * s.stride + s.extent;
}

// Checks the window, and sets the output's height and width.
inline Error check_window(const Call& call, Needs& needs) noexcept {
  if (!is_window(call)) return Error::kBadGraph;
  needs.n[1] = sweep_of(call, 0).out;
  needs.n[2] = sweep_of(call, 1).out;
  const bool fits = is_image(call.operands[0].dims) && needs.n[1] != 0 && needs.n[2] != 0;
  return fits ? Error::kOk : Error::kBadInputShape;
}

// The taps [first, end) of one window that fall inside the input. Tap 0 would be at `origin`.
struct Taps {
  std::int32_t origin, first, end;
};

inline Taps taps_at(const Sweep& s, std::int32_t position) noexcept {
  Taps taps = {position * s.stride - s.before, 0, s.size};
  if (taps.origin < 0) taps.first = (s.dilation - 1 - taps.origin) / s.dilation;
  if (taps.origin + s.extent > s.in) taps.end = (s.in - taps.origin + s.dilation - 1) / s.dilation;
  return taps;
}

}  // namespace BINWEIGHTS_ISA
}  // namespace binweights::runtime
