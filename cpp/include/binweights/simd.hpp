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
#include <emmintrin.h>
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

// Whole vectors of floats that are aligned as floats are. Where there is no vector unit, these
// compile to plain loads and stores, and the two above to calls of memcpy.
// NOLINTNEXTLINE(modernize-use-using): Clang ignores a lower alignment in an alias.
typedef float PackedF32 __attribute__((vector_size(kBytes), aligned(4), may_alias));
inline F32 load_floats(const float* p) noexcept { return *reinterpret_cast<const PackedF32*>(p); }
inline void store_floats(float* p, F32 v) noexcept { *reinterpret_cast<PackedF32*>(p) = v; }

// Stores the first `count` lanes, or all of them if there are no more.
inline void store_floats(float* p, F32 v, std::size_t count) noexcept {
  if (count >= kLanes) return store_floats(p, v);
#if BINWEIGHTS_VECTOR_BYTES == 64
  _mm512_mask_storeu_ps(p, static_cast<__mmask16>((1U << count) - 1), v);
#elif BINWEIGHTS_VECTOR_BYTES == 32
  const I32 mask = I32{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<std::int32_t>(count);
  _mm256_maskstore_ps(p, bit_cast<__m256i>(mask), v);
#else
  if (count > 0) p[0] = v[0];
  if (count > 1) p[1] = v[1];
  if (count > 2) p[2] = v[2];
#endif
}

inline F32 splat(float x) noexcept { return x - F32{}; }  // x - 0 is x, even for -0.

// a * b + c, fused where the CPU can. The last bit therefore differs between instruction sets,
// so nothing that is stored in a file may use this.
inline F32 multiply_add(F32 a, F32 b, F32 c) noexcept {
#if BINWEIGHTS_VECTOR_BYTES == 64
  return _mm512_fmadd_ps(a, b, c);
#elif BINWEIGHTS_VECTOR_BYTES == 32 && defined(__FMA__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__ARM_NEON) && defined(__ARM_FEATURE_FMA)
  return vfmaq_f32(c, a, b);
#elif defined(__ARM_NEON)
  return vmlaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

// Both give `x` if it is NaN.
inline F32 at_least(F32 x, F32 low) noexcept {
#if BINWEIGHTS_VECTOR_BYTES == 64
  return _mm512_maskz_max_ps(0xFFFF, low, x);
#elif BINWEIGHTS_VECTOR_BYTES == 32
  return _mm256_max_ps(low, x);
#elif defined(__SSE2__)
  return _mm_max_ps(low, x);
#else
  return low > x ? low : x;
#endif
}

inline F32 at_most(F32 x, F32 high) noexcept {
#if BINWEIGHTS_VECTOR_BYTES == 64
  return _mm512_maskz_min_ps(0xFFFF, high, x);
#elif BINWEIGHTS_VECTOR_BYTES == 32
  return _mm256_min_ps(high, x);
#elif defined(__SSE2__)
  return _mm_min_ps(high, x);
#else
  return high < x ? high : x;
#endif
}

inline F32 square_root(F32 x) noexcept {
#if BINWEIGHTS_VECTOR_BYTES == 64
  return _mm512_maskz_sqrt_ps(0xFFFF, x);
#elif BINWEIGHTS_VECTOR_BYTES == 32
  return _mm256_sqrt_ps(x);
#elif defined(__SSE2__)
  return _mm_sqrt_ps(x);
#elif defined(__aarch64__) && defined(__ARM_NEON)
  return vsqrtq_f32(x);
#else
  for (std::size_t lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
#endif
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
