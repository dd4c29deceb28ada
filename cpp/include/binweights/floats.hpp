// Turns stored values into float32 in the caller's buffer. Never allocates or throws.
// Needs GCC or Clang, and is as wide as the compiler's flags allow.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "reader.hpp"
#include "simd.hpp"

namespace binweights {

// The kernels check nothing. They take any alignment, and need a little-endian CPU.
namespace floats {
inline namespace BINWEIGHTS_ISA {

// Sign-extends simd::kLanes values. GCC makes several steps of simd::convert, or scalar code.
template <class T, std::size_t... kLane>
inline simd::I32 load_integers(const void* in, std::index_sequence<kLane...> /*lanes*/) noexcept {
#if BINWEIGHTS_VECTOR_BYTES == 16 && (defined(__SSE2__) || defined(__ARM_NEON))
  using Packed = std::conditional_t<sizeof(T) == 1, std::uint32_t, std::uint64_t>;
  const simd::Vec<Packed, 16 / sizeof(Packed)> packed = {simd::load<Packed>(in)};
  auto bytes = simd::bit_cast<simd::Vec<std::int8_t, 16>>(packed);
  if constexpr (sizeof(T) == 1) bytes = simd::zip<0>(bytes, bytes);
  const auto words = simd::bit_cast<simd::Vec<std::int16_t, 8>>(bytes);
  return simd::bit_cast<simd::I32>(simd::zip<0>(words, words)) >> (32 - 8 * sizeof(T));
#else
  const auto values = simd::load<simd::Vec<T>>(in);
  return simd::I32{values[kLane]...};
#endif
}

// simd::kLanes values of float, Float16, BFloat16, int8_t or int16_t.
template <class T>
inline simd::F32 load(const void* in) noexcept {
  if constexpr (std::is_same_v<T, Float16>) {
    return simd::from_float16(simd::load<simd::U16>(in));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return simd::from_bfloat16(simd::load<simd::U16>(in));
  } else if constexpr (std::is_integral_v<T>) {
    return simd::convert<simd::F32>(load_integers<T>(in, std::make_index_sequence<simd::kLanes>()));
  } else {
    return simd::load<simd::F32>(in);
  }
}

// out[i] = in[i]
template <class T>
inline void widen(const void* in, std::size_t count, float* out) noexcept {
  const auto* p = static_cast<const std::uint8_t*>(in);
  for (; count >= simd::kLanes; count -= simd::kLanes) {
    simd::store(out, load<T>(p));
    p += simd::kLanes * sizeof(T);
    out += simd::kLanes;
  }
  if (count == 0) return;
  T rest[simd::kLanes] = {};
  std::memcpy(rest, p, count * sizeof(T));
  const simd::F32 last = load<T>(rest);
  std::memcpy(out, &last, count * sizeof(float));
}

// out[i] = in[i] * scales[i * kStep], for integers. kStep is 0 or 1.
template <class T, std::size_t kStep>
inline void widen_scaled(const void* in, const float* scales, std::size_t count,
                         float* out) noexcept {
  const auto* p = static_cast<const std::uint8_t*>(in);
  if (count == 0) return;
  const float first = *scales;
  std::size_t i = 0;
  for (; count - i >= simd::kLanes; i += simd::kLanes) {
    const simd::F32 x = load<T>(p + i * sizeof(T));
    simd::store(out + i, kStep == 0 ? x * first : x * simd::load<simd::F32>(scales + i));
  }
  for (; i < count; ++i) {
    out[i] = static_cast<float>(simd::load<T>(p + i * sizeof(T))) * scales[i * kStep];
  }
}

// Whole q8_0 or q4_0 blocks, as ggml defines them: a float16 scale, then 32 signed bytes, or 16
// bytes whose low halves hold values 0 to 15 and whose high halves hold the rest, offset by 8.
template <DType kType>
inline void widen_blocks(const void* in, std::size_t blocks, float* out) noexcept {
  static_assert(is_block(kType));
  const auto* p = static_cast<const std::uint8_t*>(in);
  for (; blocks != 0; --blocks, p += size_of(kType), out += kBlockLength) {
    const simd::F32 scale = simd::from_float16(simd::U16{} + load_u16(p));
    if constexpr (kType == DType::kQ8_0) {
      for (std::size_t i = 0; i < kBlockLength; i += simd::kLanes) {
        simd::store(out + i, load<std::int8_t>(p + 2 + i) * scale);
      }
    } else {
      const auto packed = simd::load<simd::Vec<std::uint8_t, 16>>(p + 2);
      std::int8_t values[kBlockLength];
      simd::store(values, (packed & 15) - 8);
      simd::store(values + 16, (packed >> 4) - 8);
      for (std::size_t i = 0; i < kBlockLength; i += simd::kLanes) {
        simd::store(out + i, load<std::int8_t>(values + i) * scale);
      }
    }
  }
}

// The range may start and end inside a block.
template <DType kType>
inline void widen_block_range(const std::uint8_t* data, std::size_t first, std::size_t count,
                              float* out) noexcept {
  while (count != 0) {
    const std::uint8_t* block = data + first / kBlockLength * size_of(kType);
    const std::size_t skip = first % kBlockLength;
    std::size_t done = count - count % kBlockLength;
    if (skip == 0 && done != 0) {
      widen_blocks<kType>(block, done / kBlockLength, out);
    } else {
      float whole[kBlockLength];
      widen_blocks<kType>(block, 1, whole);
      done = count < kBlockLength - skip ? count : kBlockLength - skip;
      std::memcpy(out, whole + skip, done * sizeof(float));
    }
    first += done;
    out += done;
    count -= done;
  }
}

// The range is not empty. Without scales, the integers stand for themselves.
template <class T>
inline Error widen_integer_range(const Tensor& tensor, std::size_t first, std::size_t count,
                                 float* out) noexcept {
  const std::uint8_t* data = tensor.bytes().data();
  if (!tensor.has_scales()) {
    widen<T>(data + first * sizeof(T), count, out);
    return Error::kOk;
  }
  const Tensor attached = *tensor.scales();
  const auto scales = attached.values<float>();
  if (!scales) return scales.error();
  const auto length = [&](std::size_t axis) {
    return static_cast<std::size_t>(tensor.shape()[axis]);
  };
  const auto varies = [&](std::size_t axis) { return attached.shape()[axis] != 1; };

  // A run is the trailing axes along which the scale always changes, or never does.
  std::size_t outer = tensor.shape().size();
  std::size_t run = 1;
  bool stepping = false;
  for (; outer != 0; run *= length(--outer)) {
    if (run == 1) stepping = varies(outer - 1);
    if (length(outer - 1) != 1 && varies(outer - 1) != stepping) break;
  }
  for (std::size_t number = first / run, skip = first % run; count != 0; ++number, skip = 0) {
    const float* scale = scales->data();
    std::size_t stride = stepping ? run : 1;
    for (std::size_t axis = outer, rest = number; stride != scales->size(); rest /= length(axis)) {
      if (!varies(--axis)) continue;
      scale += rest % length(axis) * stride;
      stride *= length(axis);
    }
    const std::size_t done = count < run - skip ? count : run - skip;
    if (stepping) {
      widen_scaled<T, 1>(data + first * sizeof(T), scale + skip, done, out);
    } else {
      widen_scaled<T, 0>(data + first * sizeof(T), scale, done, out);
    }
    first += done;
    out += done;
    count -= done;
  }
  return Error::kOk;
}

}  // namespace BINWEIGHTS_ISA
}  // namespace floats

inline namespace BINWEIGHTS_ISA {

// Whether to_floats takes this dtype.
constexpr bool converts_to_floats(DType dtype) noexcept {
  return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16 ||
         dtype == DType::kInt8 || dtype == DType::kInt16 || is_block(dtype);
}

// Fills `out` with the real values from element `first` on, counted in row-major order. Scales
// are applied. After an error, `out` is untouched.
[[nodiscard]] inline Error to_floats(const Tensor& tensor, std::size_t first,
                                     Span<float> out) noexcept {
  using namespace floats;
  if (!converts_to_floats(tensor.dtype())) return Error::kWrongDType;
  if (!kLittleEndian) return Error::kBigEndianHost;
  const std::uint64_t total = tensor.shape().element_count();
  const std::size_t count = out.size();
  if (first > total || count > total - first || count > SIZE_MAX - first) return Error::kOutOfRange;
  if (count == 0) return Error::kOk;
  const std::uint8_t* data = tensor.bytes().data();
  switch (tensor.dtype()) {
    case DType::kInt8: return widen_integer_range<std::int8_t>(tensor, first, count, out.data());
    case DType::kInt16: return widen_integer_range<std::int16_t>(tensor, first, count, out.data());
    case DType::kFloat16: widen<Float16>(data + 2 * first, count, out.data()); break;
    case DType::kBFloat16: widen<BFloat16>(data + 2 * first, count, out.data()); break;
    case DType::kQ8_0: widen_block_range<DType::kQ8_0>(data, first, count, out.data()); break;
    case DType::kQ4_0: widen_block_range<DType::kQ4_0>(data, first, count, out.data()); break;
    default: std::memcpy(out.data(), data + 4 * first, 4 * count);
  }
  return Error::kOk;
}

// The same for `count` rows from row `first` on. A row runs along the last axis, and a scalar is
// one row. `out` may be longer than they are.
[[nodiscard]] inline Error rows_to_floats(const Tensor& tensor, std::size_t first,
                                          std::size_t count, Span<float> out) noexcept {
  const Shape shape = tensor.shape();
  std::uint64_t rows = 1;
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) rows *= shape[axis];
  const std::uint64_t length = shape.size() == 0 ? 1 : shape[shape.size() - 1];
  if (first > rows || count > rows - first || first * length > SIZE_MAX) return Error::kOutOfRange;
  if (count * length > out.size()) return Error::kBufferTooSmall;
  const auto row = static_cast<std::size_t>(length);
  return to_floats(tensor, first * row, {out.data(), count * row});
}

}  // namespace BINWEIGHTS_ISA
}  // namespace binweights
