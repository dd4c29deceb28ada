// Casts between floats round to nearest even. All others must be exact.
#include <limits>
#include <type_traits>

#include "variant.hpp"

namespace binweights::core::BINWEIGHTS_ISA {
namespace {

using simd::bit_cast;
using simd::F32;
using simd::I32;
using simd::kLanes;
using simd::load;
using simd::store;
using simd::U16;

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;
template <class T>
constexpr bool kIsFloat = kIsHalf<T> || std::is_floating_point_v<T>;

constexpr std::uint32_t kInfinity = 0x7F800000;

template <class From>
F32 load_floats(const std::byte* in) {
  if constexpr (std::is_same_v<From, Float16>) return simd::from_float16(load<U16>(in));
  if constexpr (std::is_same_v<From, BFloat16>) return simd::from_bfloat16(load<U16>(in));
  return load<F32>(in);
}

// From and To are float, Float16 or BFloat16. `count` is a multiple of kLanes.
template <class From, class To>
CastCounts cast_whole_vectors(const std::byte* in, std::byte* out, std::size_t count) {
  // The least magnitude that rounds to infinity, and the greatest that rounds to zero.
  constexpr bool kIeee = std::is_same_v<To, Float16>;
  constexpr std::uint32_t kTooLarge = kIeee ? 0x477FF000 : 0x7F7F8000;
  constexpr std::uint32_t kTooSmall = kIeee ? 0x33000000 : 0x00008000;
  I32 refused = {};
  I32 flushed = {};
  for (std::size_t i = 0; i < count; i += kLanes) {
    const F32 x = load_floats<From>(in + i * sizeof(From));
    if constexpr (kIsHalf<To>) {
      const auto magnitude = bit_cast<simd::U32>(simd::magnitude_bits(x));
      refused = magnitude - kTooLarge < kInfinity - kTooLarge ? refused + 1 : refused;
      flushed = magnitude - 1 < kTooSmall ? flushed + 1 : flushed;
      store(out + i * sizeof(To), kIeee ? simd::to_float16(x) : simd::to_bfloat16(x));
    } else {
      store(out + i * sizeof(To), x);
    }
  }
  return {static_cast<std::size_t>(simd::sum(refused)),
          static_cast<std::size_t>(simd::sum(flushed))};
}

template <class From, class To>
CastCounts cast_narrow_floats(const std::byte* in, std::byte* out, std::size_t count) {
  const std::size_t rest = count % kLanes;
  const std::size_t whole = count - rest;
  const CastCounts counts = cast_whole_vectors<From, To>(in, out, whole);
  if (rest == 0) return counts;
  std::byte from[sizeof(F32)] = {};
  std::byte to[sizeof(F32)];
  std::memcpy(from, in + whole * sizeof(From), rest * sizeof(From));
  const CastCounts last = cast_whole_vectors<From, To>(from, to, kLanes);
  std::memcpy(out + whole * sizeof(To), to, rest * sizeof(To));
  return {counts.refused + last.refused, counts.flushed + last.flushed};
}

// The loops from here on are free of branches, so that the compiler vectorises them.

// Rounding to odd keeps enough information for a second rounding to give the one-step result.
template <class To>
CastCounts cast_double_to_half(const std::byte* in, std::byte* out, std::size_t count) {
  constexpr std::size_t kBatch = 512;
  CastCounts counts;
  for (std::size_t done = 0; done < count; done += kBatch) {
    const std::size_t n = count - done < kBatch ? count - done : kBatch;
    std::uint32_t odd[kBatch];
    for (std::size_t i = 0; i < n; ++i) {
      const auto x = load<double>(in + (done + i) * sizeof(double));
      const auto nearest = static_cast<float>(x);
      const double size = __builtin_fabs(x);
      const double rounded = __builtin_fabs(static_cast<double>(nearest));
      const std::uint32_t up = rounded > size ? 1 : 0;
      const std::uint32_t down = rounded < size ? 1 : 0;
      odd[i] = (bit_cast<std::uint32_t>(nearest) - up) | up | down;
    }
    const CastCounts batch = cast_narrow_floats<float, To>(reinterpret_cast<const std::byte*>(odd),
                                                           out + done * sizeof(To), n);
    counts.refused += batch.refused;
    counts.flushed += batch.flushed;
  }
  return counts;
}

// From and To are float and double.
template <class From, class To>
CastCounts cast_wide_floats(const std::byte* in, std::byte* out, std::size_t count) {
  std::uint32_t refused = 0;
  std::uint32_t flushed = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const auto x = load<From>(in + i * sizeof(From));
    const auto y = static_cast<To>(x);
    store(out + i * sizeof(To), y);
    if constexpr (sizeof(To) < sizeof(From)) {
      const double size = __builtin_fabs(x);
      const double rounded = __builtin_fabs(static_cast<double>(y));
      refused += rounded == __builtin_inf() && size != __builtin_inf() ? 1 : 0;
      flushed += rounded == 0 && size != 0 ? 1 : 0;
    }
  }
  return {refused, flushed};
}

// Zero for a float outside the integer's range, where the plain cast is undefined.
template <class To, class From>
To guarded_cast(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    constexpr auto kLow = static_cast<From>(std::numeric_limits<To>::min());
    constexpr To kHalfRange = std::numeric_limits<To>::max() / 2 + 1;
    return static_cast<To>(x >= kLow && x < static_cast<From>(kHalfRange) * 2 ? x : From{0});
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
  }
}

template <class From, class To>
CastCounts cast_exactly(const std::byte* in, std::byte* out, std::size_t count) {
  using In = std::conditional_t<std::is_same_v<From, Bool>, std::uint8_t, From>;
  std::uint32_t refused = 0;
  for (std::size_t i = 0; i < count; ++i) {
    auto x = load<In>(in + i * sizeof(In));
    if constexpr (std::is_same_v<From, Bool>) x = x != 0 ? 1 : 0;
    const auto y = guarded_cast<To>(x);
    store(out + i * sizeof(To), y);
    refused |= guarded_cast<In>(y) != x ? 1 : 0;
    if constexpr (std::is_signed_v<In> && !std::is_signed_v<To>) refused |= x < 0 ? 1 : 0;
    if constexpr (!std::is_signed_v<In> && std::is_signed_v<To>) refused |= y < 0 ? 1 : 0;
  }
  return {refused, 0};
}

template <class From>
CastCounts cast_to_bool(const std::byte* in, std::byte* out, std::size_t count) {
  std::uint32_t valid = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const auto x = load<From>(in + i * sizeof(From));
    const std::uint32_t one = x == 1 ? 1 : 0;
    store(out + i, static_cast<std::uint8_t>(one));
    valid += one + (x == 0 ? 1 : 0);
  }
  return {count - valid, 0};
}

template <class From, class To>
constexpr Cast cast_between() {
  constexpr bool kHalf = kIsHalf<From> || kIsHalf<To>;
  constexpr bool kFloats = kIsFloat<From> && kIsFloat<To>;
  if constexpr (std::is_same_v<From, To> || (kHalf && (!kFloats || sizeof(To) == 8))) {
    return nullptr;
  } else if constexpr (std::is_same_v<To, Bool>) {
    return cast_to_bool<From>;
  } else if constexpr (!kFloats) {
    return cast_exactly<From, To>;
  } else if constexpr (!kHalf) {
    return cast_wide_floats<From, To>;
  } else if constexpr (sizeof(From) == 8) {
    return cast_double_to_half<To>;
  } else {
    return cast_narrow_floats<From, To>;
  }
}

template <class... Types>
struct CastTable {
  template <class From>
  static Cast row(DType to) {
    Cast found = nullptr;
    ((found = to == DTypeOf<Types>::value ? cast_between<From, Types>() : found), ...);
    return found;
  }
  static Cast find(DType from, DType to) {
    Cast found = nullptr;
    ((found = from == DTypeOf<Types>::value ? row<Types>(to) : found), ...);
    return found;
  }
};

// Swaps halves, then quarters and so on, with shifts that every instruction set has.
template <class Word, class V>
V reversed(V x) {
  if constexpr (sizeof(Word) == 8) {
    x = x << 32 | x >> 32;
    x = (x & 0x0000FFFF0000FFFFU) << 16 | (x >> 16 & 0x0000FFFF0000FFFFU);
  } else if constexpr (sizeof(Word) == 4) {
    x = x << 16 | x >> 16;
  }
  constexpr auto kLowBytes = static_cast<Word>(0x00FF00FF00FF00FFU);
  return static_cast<V>((x & kLowBytes) << 8 | (x >> 8 & kLowBytes));
}

template <class Word>
void swap_words(std::byte* data, std::size_t words) {
  using V = simd::Vec<Word, simd::kBytes / sizeof(Word)>;
  const std::size_t size = words * sizeof(Word);
  std::size_t i = 0;
  for (; i + sizeof(V) <= size; i += sizeof(V)) store(data + i, reversed<Word>(load<V>(data + i)));
  for (; i < size; i += sizeof(Word)) store(data + i, reversed<Word>(load<Word>(data + i)));
}

}  // namespace

Cast find_cast(DType from, DType to) {
  return CastTable<Bool, std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t,
                   std::uint32_t, std::int64_t, std::uint64_t, Float16, BFloat16, float,
                   double>::find(from, to);
}

void swap_bytes(std::byte* data, std::size_t words, std::size_t word_size) {
  if (word_size == 2) swap_words<std::uint16_t>(data, words);
  if (word_size == 4) swap_words<std::uint32_t>(data, words);
  if (word_size == 8) swap_words<std::uint64_t>(data, words);
}

}  // namespace binweights::core::BINWEIGHTS_ISA
