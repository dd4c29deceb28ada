// CRC-32C (Castagnoli), with the CPU's instructions where it has them.
//
// On x86-64 and AArch64 Linux the choice is made at run time, so a build without -march flags is
// fast too. Elsewhere it uses a table: 8 KiB under an operating system, 1 KiB on bare metal, and
// 64 bytes at -Os.
#pragma once

#include <cstddef>
#include <cstdint>

#include "bytes.hpp"

#if defined(__GNUC__) && defined(__x86_64__)
#include <immintrin.h>
#define BINWEIGHTS_CRC_TARGET __attribute__((target("sse4.2")))
#elif defined(__GNUC__) && defined(__aarch64__) && defined(__ARM_FEATURE_CRC32)
#define BINWEIGHTS_CRC_TARGET
#elif defined(__GNUC__) && defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#ifdef __clang__
#define BINWEIGHTS_CRC_TARGET __attribute__((target("crc")))
#else
#define BINWEIGHTS_CRC_TARGET __attribute__((target("+crc")))
#endif
#endif

namespace binweights {

// These work on the raw register, without the inversions at either end. It is a polynomial with
// x^0 in the top bit; appending n zero bits multiplies it by x^n.
namespace crc {

constexpr std::uint32_t times_x(std::uint32_t a) noexcept {
  return (a >> 1) ^ (0x82F63B78U & (0U - (a & 1U)));
}

constexpr std::uint32_t multiply(std::uint32_t a, std::uint32_t b) noexcept {
  std::uint32_t product = 0;
  for (; a != 0; a <<= 1, b = times_x(b)) product ^= b & (0U - (a >> 31));
  return product;
}

constexpr std::uint32_t x_to_the(std::uint64_t n) noexcept {
  std::uint32_t power = 0x80000000U;
  for (std::uint32_t square = 0x40000000U; n != 0; n >>= 1, square = multiply(square, square)) {
    if ((n & 1U) != 0) power = multiply(power, square);
  }
  return power;
}

// rows[r][i] is the register that holds i, after kBits * (r + 1) zero bits.
template <unsigned kBits, unsigned kRows>
struct Table {
  std::uint32_t rows[kRows][1U << kBits] = {};
  constexpr Table() noexcept {
    for (std::uint32_t i = 0; i < 1U << kBits; ++i) {
      std::uint32_t state = i;
      for (auto& row : rows) {
        for (unsigned bit = 0; bit < kBits; ++bit) state = times_x(state);
        row[i] = state;
      }
    }
  }
};
template <unsigned kBits, unsigned kRows = 1>
inline constexpr Table<kBits, kRows> kTable;

// The table takes 1 KiB for 8 bits at a time, and 64 bytes for 4.
template <unsigned kBits = 8>
inline std::uint32_t by_table(std::uint32_t state, const std::uint8_t* p, std::size_t n) noexcept {
  const auto advance = [&] {
    state = (state >> kBits) ^ kTable<kBits>.rows[0][state & ((1U << kBits) - 1)];
  };
  for (; n != 0; --n) {
    state ^= *p++;
    advance();
    if constexpr (kBits == 4) advance();
  }
  return state;
}

// Eight independent lookups at a time, in 8 KiB.
inline std::uint32_t by_slices(std::uint32_t state, const std::uint8_t* p, std::size_t n) noexcept {
  const auto& t = kTable<8, 8>.rows;
  for (; n >= 8; p += 8, n -= 8) {
    const std::uint32_t x = state ^ load_u32(p);
    state = t[0][p[7]] ^ t[1][p[6]] ^ t[2][p[5]] ^ t[3][p[4]] ^ t[4][x >> 24] ^
            t[5][x >> 16 & 0xFF] ^ t[6][x >> 8 & 0xFF] ^ t[7][x & 0xFF];
  }
  return by_table(state, p, n);
}

#ifdef BINWEIGHTS_CRC_TARGET

inline bool has_instruction() noexcept {
#ifdef __x86_64__
  return __builtin_cpu_supports("sse4.2");
#elif defined(__ARM_FEATURE_CRC32)
  return true;
#else
  return (getauxval(AT_HWCAP) & (1U << 7)) != 0;  // HWCAP_CRC32
#endif
}

BINWEIGHTS_CRC_TARGET inline std::uint32_t step(std::uint32_t state,
                                                const std::uint8_t* p) noexcept {
#ifdef __x86_64__
  return static_cast<std::uint32_t>(_mm_crc32_u64(state, load_u64(p)));
#elif defined(__clang__)
  return __builtin_arm_crc32cd(state, load_u64(p));
#else
  return __builtin_aarch64_crc32cx(state, load_u64(p));
#endif
}

// Three independent lanes hide the instruction's latency.
BINWEIGHTS_CRC_TARGET inline std::uint32_t by_instruction(std::uint32_t state,
                                                          const std::uint8_t* p,
                                                          std::size_t n) noexcept {
  constexpr std::size_t kLane = 4096;
  constexpr std::uint32_t kSkipLane = x_to_the(8 * kLane);
  for (; n >= 3 * kLane; p += 3 * kLane, n -= 3 * kLane) {
    std::uint32_t second = 0;
    std::uint32_t third = 0;
    for (std::size_t i = 0; i < kLane; i += 8) {
      state = step(state, p + i);
      second = step(second, p + kLane + i);
      third = step(third, p + 2 * kLane + i);
    }
    state = multiply(multiply(state, kSkipLane) ^ second, kSkipLane) ^ third;
  }
  for (; n >= 8; p += 8, n -= 8) state = step(state, p);
  return by_table(state, p, n);
}

#endif

#if defined(__GNUC__) && defined(__x86_64__)
#define BINWEIGHTS_CRC_FOLD_TARGET __attribute__((target("sse4.2,avx512f,vpclmulqdq")))

inline bool has_folding() noexcept {
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq");
}

// Moves `x` forward by kBytes, modulo the polynomial, and adds it to the data there.
template <std::size_t kBytes>
BINWEIGHTS_CRC_FOLD_TARGET inline __m512i fold(__m512i x, __m512i onto) noexcept {
  constexpr long long kLow = x_to_the(8 * kBytes + 31);
  constexpr long long kHigh = x_to_the(8 * kBytes - 33);
  const __m512i k = _mm512_set4_epi64(kHigh, kLow, kHigh, kLow);
  return _mm512_clmulepi64_epi128(x, k, 0x00) ^ _mm512_clmulepi64_epi128(x, k, 0x11) ^ onto;
}

// Needs n >= 256.
BINWEIGHTS_CRC_FOLD_TARGET inline std::uint32_t by_folding(std::uint32_t state,
                                                           const std::uint8_t* p,
                                                           std::size_t n) noexcept {
  __m512i a = _mm512_loadu_si512(p) ^ _mm512_set_epi64(0, 0, 0, 0, 0, 0, 0, state);
  __m512i b = _mm512_loadu_si512(p + 64);
  __m512i c = _mm512_loadu_si512(p + 128);
  __m512i d = _mm512_loadu_si512(p + 192);
  for (p += 256, n -= 256; n >= 256; p += 256, n -= 256) {
    a = fold<256>(a, _mm512_loadu_si512(p));
    b = fold<256>(b, _mm512_loadu_si512(p + 64));
    c = fold<256>(c, _mm512_loadu_si512(p + 128));
    d = fold<256>(d, _mm512_loadu_si512(p + 192));
  }
  std::uint8_t remainder[64];
  _mm512_storeu_si512(remainder, fold<128>(fold<64>(a, b), fold<64>(c, d)));
  return by_instruction(by_instruction(0, remainder, sizeof remainder), p, n);
}

#endif

inline std::uint32_t update(std::uint32_t state, const void* data, std::size_t size) noexcept {
  const auto* p = static_cast<const std::uint8_t*>(data);
#ifdef BINWEIGHTS_CRC_FOLD_TARGET
  if (size >= 256 && has_folding()) return by_folding(state, p, size);
#endif
#ifdef BINWEIGHTS_CRC_TARGET
  if (has_instruction()) return by_instruction(state, p, size);
#endif
#if defined(__OPTIMIZE_SIZE__)
  return by_table<4>(state, p, size);
#elif defined(__unix__) || defined(__APPLE__) || defined(_WIN32)
  return by_slices(state, p, size);
#else
  return by_table(state, p, size);
#endif
}

}  // namespace crc

// Pass an earlier result as `previous` to continue it.
inline std::uint32_t crc32c(const void* data, std::size_t size,
                            std::uint32_t previous = 0) noexcept {
  return ~crc::update(~previous, data, size);
}

}  // namespace binweights
