// Transposes through registers, in the largest square blocks that both sides allow.
#include "variant.hpp"

namespace binweights::core::BINWEIGHTS_ISA {
namespace {

// log2(N) rounds of zipping row k with row k + N/2 transpose N rows of N lanes.
template <class T, std::size_t N>
[[gnu::always_inline]] inline void transpose_block(const std::byte* in, const std::int64_t* in_rows,
                                                   std::byte* out, const std::int64_t* out_rows) {
  using V = simd::Vec<T, N>;
  V rows[N];
#pragma GCC unroll 16
  for (std::size_t k = 0; k < N; ++k) rows[k] = simd::load<V>(in + in_rows[k]);
#pragma GCC unroll 4
  for (std::size_t round = 1; round < N; round *= 2) {
    V next[N];
#pragma GCC unroll 8
    for (std::size_t k = 0; k < N / 2; ++k) {
      next[2 * k] = simd::zip<0>(rows[k], rows[k + N / 2]);
      next[2 * k + 1] = simd::zip<1>(rows[k], rows[k + N / 2]);
    }
#pragma GCC unroll 16
    for (std::size_t k = 0; k < N; ++k) rows[k] = next[k];
  }
#pragma GCC unroll 16
  for (std::size_t k = 0; k < N; ++k) simd::store(out + out_rows[k], rows[k]);
}

// The last block of each side steps back to overlap its neighbour, so there is no scalar edge.
template <class T, std::size_t N>
void transpose_blocks(const Transposition job) {
  if constexpr (N > 2) {
    if (job.in_count < N || job.out_count < N) {
      transpose_blocks<T, N / 2>(job);
      return;
    }
  }
  for (std::size_t column = 0; column < job.out_count; column += N) {
    const std::size_t j = column + N <= job.out_count ? column : job.out_count - N;
    const std::size_t ahead = j + 2 * N <= job.out_count ? j + N : j;
    for (std::size_t row = 0; row < job.in_count; row += N) {
      const std::size_t i = row + N <= job.in_count ? row : job.in_count - N;
      std::byte* out = job.out + i * sizeof(T);
      // The output rows are too short and far apart for the CPU to prefetch by itself.
      if (N >= 4 && row * sizeof(T) % 64 == 0) {
        for (std::size_t k = 0; k < N; ++k) __builtin_prefetch(out + job.out_rows[ahead + k], 1);
      }
      transpose_block<T, N>(job.in + j * sizeof(T), job.in_rows + i, out, job.out_rows + j);
    }
  }
}

template <class T>
void transpose_as(const Transposition& job) {
  // AVX2 has no single instruction that zips across its two halves.
  constexpr std::size_t kWidth = simd::kBytes == 32 ? 16 : simd::kBytes;
  transpose_blocks<T, (kWidth / sizeof(T) < 16 ? kWidth / sizeof(T) : 16)>(job);
}

// The compiler turns these loops into shuffles.
template <class T, std::int64_t kRows, bool kJoins>
void weave_rows(const std::byte* __restrict in, std::byte* __restrict out, std::int64_t stride,
                std::int64_t length) {
  constexpr std::int64_t kSize = sizeof(T);
  for (std::int64_t i = 0; i < length; ++i) {
#pragma GCC unroll 4
    for (std::int64_t k = 0; k < kRows; ++k) {
      const std::int64_t apart = k * stride + i * kSize;
      const std::int64_t woven = (i * kRows + k) * kSize;
      simd::store(out + (kJoins ? woven : apart), simd::load<T>(in + (kJoins ? apart : woven)));
    }
  }
}

template <class T, std::int64_t kRows = 2>
void weave_as(const Weaving& job) {
  if constexpr (kRows < 4) {
    if (job.rows > kRows) return weave_as<T, kRows + 1>(job);
  }
  const auto loop = job.joins ? weave_rows<T, kRows, true> : weave_rows<T, kRows, false>;
  loop(job.in, job.out, job.stride, static_cast<std::int64_t>(job.length));
}

}  // namespace

void weave(const Weaving& job) {
  if (job.size == 1) weave_as<std::uint8_t>(job);
  if (job.size == 2) weave_as<std::uint16_t>(job);
  if (job.size == 4) weave_as<std::uint32_t>(job);
  if (job.size == 8) weave_as<std::uint64_t>(job);
}

void transpose(const Transposition& job) {
  if (job.size == 1) transpose_as<std::uint8_t>(job);
  if (job.size == 2) transpose_as<std::uint16_t>(job);
  if (job.size == 4) transpose_as<std::uint32_t>(job);
  if (job.size == 8) transpose_as<std::uint64_t>(job);
}

}  // namespace binweights::core::BINWEIGHTS_ISA
