// The vector layer: GCC's and Clang's vector types at the width that the compiler's flags allow,
// and the few operations that need an intrinsic. Operators, comparisons and ?: work lane by lane.
//
// Each instruction set has its own inline namespace, so one program may hold several builds.
// Conversions give the same bits on all of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#include <immintrin.h>
#define BINWEIGHTS_ISA avx512
#define BINWEIGHTS_VECTOR_BYTES 64
#elif defined(__AVX2__) && defined(__F16C__)
#include <immintrin.h>
#define BINWEIGHTS_ISA avx2
#define BINWEIGHTS_VECTOR_BYTES 32
#else
#define BINWEIGHTS_VECTOR_BYTES 16
#ifdef __SSE2__
#define BINWEIGHTS_ISA sse2
#elif defined(__ARM_NEON)
#include <arm_neon.h>
#define BINWEIGHTS_ISA neon
#else
#define BINWEIGHTS_ISA portable
#endif
#endif

namespace binweights::simd {
inline namespace BINWEIGHTS_ISA {

inline constexpr std::size_t kBytes = BINWEIGHTS_VECTOR_BYTES;
inline constexpr std::size_t kLanes = kBytes / 4;

template <class T, std::size_t N>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias.
  typedef T Type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, std::size_t N = kLanes>
using Vec = typename VectorOf<T, N>::Type;

using F32 = Vec<float>;
using I32 = Vec<std::int32_t>;  // Also what a comparison gives: -1 where true, else 0.
using U32 = Vec<std::uint32_t>;
using U16 = Vec<std::uint16_t>;

// Loads and stores need no alignment, and take scalars too.
template <class V>
inline V load(const void* p) noexcept {
  V v;
  std::memcpy(&v, p, sizeof v);
  return v;
}

template <class V>
inline void store(void* p, V v) noexcept {
  std::memcpy(p, &v, sizeof v);
}

template <class To, class From>
inline To bit_cast(From v) noexcept {
  static_assert(sizeof(To) == sizeof(From));
  return load<To>(&v);
}

// static_cast on each lane.
template <class To, class From>
inline To convert(From v) noexcept {
  return __builtin_convertvector(v, To);
}

template <class V, std::size_t... kLane>
inline auto sum_of(V v, std::index_sequence<kLane...> /*lanes*/) noexcept {
  return (... + v[kLane]);
}

// Adds the lanes, first to last. A loop that indexed them would keep the caller's vector in memory.
template <class V>
inline auto sum(V v) noexcept {
  return sum_of(v, std::make_index_sequence<sizeof v / sizeof v[0]>());
}

template <std::size_t kFirst, class V, std::size_t... kLane>
inline V zip_from(V a, V b, std::index_sequence<kLane...> /*lanes*/) noexcept {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * sizeof...(kLane))...);
#else
  return __builtin_shuffle(
      a, b, decltype(a == b){(kFirst + kLane / 2 + kLane % 2 * sizeof...(kLane))...});
#endif
}

// Interleaves the low (kHalf = 0) or high (1) halves: a0 b0 a1 b1 ...
template <std::size_t kHalf, class V>
inline V zip(V a, V b) noexcept {
  constexpr std::size_t kCount = sizeof a / sizeof a[0];
  return zip_from<kHalf * kCount / 2>(a, b, std::make_index_sequence<kCount>());
}

// The bits of |x|, which order as the magnitudes do, with NaN above infinity.
inline I32 magnitude_bits(F32 x) noexcept { return bit_cast<I32>(x) & 0x7FFFFFFF; }

inline F32 from_float16(U16 half) noexcept {
#if BINWEIGHTS_VECTOR_BYTES == 64
  return _mm512_maskz_cvtph_ps(0xFFFF, bit_cast<__m256i>(half));
#elif BINWEIGHTS_VECTOR_BYTES == 32
  return _mm256_cvtph_ps(bit_cast<__m128i>(half));
#elif defined(__aarch64__) && defined(__ARM_NEON)
  return vcvt_f32_f16(vreinterpret_f16_u16(half));
#else
  const auto bits = convert<I32>(half);
  const I32 magnitude = bits & 0x7FFF;
  const I32 normal = (magnitude << 13) + (112 << 23);
  const auto subnormal = bit_cast<I32>(convert<F32>(magnitude) * 0x1p-24F);
  const I32 special = normal | 0x7F800000 | ((magnitude > 0x7C00) & 0x00400000);
  const I32 result = magnitude < 0x0400 ? subnormal : magnitude < 0x7C00 ? normal : special;
  return bit_cast<F32>(bit_cast<U32>(result) | bit_cast<U32>(bits & 0x8000) << 16);
#endif
}

// Rounds to nearest even.
inline U16 to_float16(F32 x) noexcept {
#if BINWEIGHTS_VECTOR_BYTES == 64
  return bit_cast<U16>(_mm512_maskz_cvtps_ph(0xFFFF, x, _MM_FROUND_TO_NEAREST_INT));
#elif BINWEIGHTS_VECTOR_BYTES == 32
  return bit_cast<U16>(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__) && defined(__ARM_NEON)
  return vreinterpret_u16_f16(vcvt_f16_f32(x));
#else
  const I32 magnitude = magnitude_bits(x);
  const I32 normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  // Adding 0.5 makes the FPU round at the last place of a subnormal float16.
  const I32 subnormal = bit_cast<I32>(bit_cast<F32>(magnitude) + 0.5F) - 0x3F000000;
  const I32 special = 0x7C00 | ((magnitude > 0x7F800000) & (0x200 | (magnitude >> 13 & 0x3FF)));
  const I32 result = magnitude < (113 << 23)   ? subnormal
                     : magnitude < (143 << 23) ? normal
                                               : special;
  return convert<U16>(result | (bit_cast<I32>(x) >> 16 & 0x8000));
#endif
}

inline F32 from_bfloat16(U16 half) noexcept { return bit_cast<F32>(convert<U32>(half) << 16); }

// Rounds to nearest even. A NaN becomes the quiet NaN of its sign.
inline U16 to_bfloat16(F32 x) noexcept {
  const auto bits = bit_cast<U32>(x);
  const U32 rounded = (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16;
  const U32 nan = (bits >> 16 & 0x8000U) | 0x7FC0U;
  return convert<U16>(magnitude_bits(x) > 0x7F800000 ? nan : rounded);
}

}  // namespace BINWEIGHTS_ISA
}  // namespace binweights::simd
