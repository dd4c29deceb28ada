// The kernels of the instruction set being compiled.
//
// Files in this folder keep all code in that set's namespace or in an unnamed one, and instantiate
// no standard templates that emit code: the linker keeps one copy of those, perhaps AVX-512's.
#pragma once

#include <binweights/simd.hpp>
#include <type_traits>

#include "../kernels.hpp"

namespace binweights::core::BINWEIGHTS_ISA {

Cast find_cast(DType from, DType to);
void swap_bytes(std::byte* data, std::size_t words, std::size_t word_size);
void transpose(const Transposition& job);
void weave(const Weaving& job);

extern const QuantizingKernels kQuantizing;
extern const ReducingKernels<float> kFloats;
extern const ReducingKernels<double> kDoubles;
extern const Kernels kKernels;

template <class V>
inline V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
inline V smaller(V a, V b) {
  return a < b ? a : b;
}

// Taking the vector's address instead would keep the caller's in memory.
template <std::size_t kFirst, class V, std::size_t... kLane>
inline auto lanes_from(V v, std::index_sequence<kLane...> /*lanes*/) {
  using T = std::remove_reference_t<decltype(v[0])>;
  return simd::Vec<T, sizeof...(kLane)>{v[kFirst + kLane]...};
}

// Combines the lanes, by halves. `combine` takes vectors of any width, and scalars.
template <class V, class Combine>
inline auto fold(V v, Combine combine) {
  constexpr std::size_t kHalf = sizeof v / sizeof v[0] / 2;
  if constexpr (kHalf == 1) {
    return combine(v[0], v[1]);
  } else {
    constexpr auto kLanes = std::make_index_sequence<kHalf>();
    return fold(combine(lanes_from<0>(v, kLanes), lanes_from<kHalf>(v, kLanes)), combine);
  }
}

template <class V>
inline auto largest_lane(V v) {
  return fold(v, [](auto a, auto b) { return larger(a, b); });
}

template <class V>
inline auto lane_sum(V v) {
  return fold(v, [](auto a, auto b) { return a + b; });
}

// The first `count` lanes from memory, and `filler` in the others.
template <class V, class T>
inline V load_some(const T* in, std::size_t count, T filler = 0) {
  V v = V{} + filler;
  std::memcpy(&v, in, count * sizeof(T));
  return v;
}

}  // namespace binweights::core::BINWEIGHTS_ISA
