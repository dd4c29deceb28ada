// What every operator uses: its operands as floats, and a few loops.
//
// Operators keep all code in the instruction set's namespace, and call no standard templates.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../floats.hpp"
#include "../simd.hpp"
#include "call.hpp"

namespace binweights::runtime {
inline namespace BINWEIGHTS_ISA {

using simd::at_least;
using simd::at_most;
using simd::F32;
using simd::kLanes;
using simd::load_floats;
using simd::multiply_add;
using simd::splat;
using simd::store_floats;
using std::size_t;

inline constexpr float kInfinity = __builtin_huge_valf();

// The slots of Call::operands, after the inputs.
enum Slot : std::uint8_t { kKernel = kInputSlots, kBias, kGamma, kBeta, kMean, kVariance };

template <class T>
constexpr T smaller(T a, T b) noexcept {
  return b < a ? b : a;
}

template <class T>
constexpr T larger(T a, T b) noexcept {
  return a < b ? b : a;
}

// Room for `count` floats that are written as whole vectors, on any CPU.
constexpr size_t whole(size_t count) noexcept { return (count + 15) & ~size_t{15}; }

constexpr bool within(std::int32_t x, std::int32_t low, std::int32_t high) noexcept {
  return low <= x && x <= high;
}

inline bool has(const Call& call, size_t slot) noexcept {
  return call.operands[slot].dims.count != 0;
}

inline bool is_absent_or(const Call& call, size_t slot, size_t count) noexcept {
  return !has(call, slot) || call.operands[slot].dims.count == count;
}

inline const float* input(const Call& call, size_t slot = 0) noexcept {
  return static_cast<const float*>(call.operands[slot].data);
}

// For a parameter that has been checked not to be negative.
inline size_t size_parameter(const Call& call, size_t number) noexcept {
  return static_cast<size_t>(call.parameters[number]);
}

inline float real_parameter(const Call& call, size_t number) noexcept {
  return simd::bit_cast<float>(call.parameters[number]);
}

inline void copy(float* out, const float* in, size_t count) noexcept {
  std::memcpy(out, in, count * sizeof(float));
}

inline void clear(float* out, size_t count) noexcept { std::memset(out, 0, count * sizeof(float)); }

// out[i] = f(i), a vector at a time.
template <class Function>
inline void generate(float* out, size_t count, Function f) noexcept {
  for (size_t i = 0; i < count; i += kLanes) store_floats(out + i, f(i), count - i);
}

// The sum of f(i), a vector at a time.
template <class Function>
inline float total(size_t count, Function f) noexcept {
  F32 sums = {};
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) sums += f(i);
  float rest[kLanes] = {};
  if (i != count) store_floats(rest, f(i), count - i);
  return simd::sum(sums + load_floats(rest));
}

// Writes elements [first, first + count) of an operand to `out`, as float32.
inline void widen(const Operand& from, size_t first, size_t count, float* out) noexcept {
  const auto* bytes = static_cast<const std::uint8_t*>(from.data);
  if (from.dtype == DType::kFloat32)
    return copy(out, static_cast<const float*>(from.data) + first, count);
  if (from.dtype == DType::kFloat16) return floats::widen<Float16>(bytes + 2 * first, count, out);
  if (from.dtype == DType::kBFloat16) return floats::widen<BFloat16>(bytes + 2 * first, count, out);
  for (size_t done = 0; count != 0; first += done, out += done, count -= done) {
    const size_t scale = first / from.scale_run % from.scale_count;
    if (from.scale_run == 1) {
      done = smaller<size_t>(count, from.scale_count - scale);
      floats::widen_scaled<std::int8_t, 1>(bytes + first, from.scales + scale, done, out);
    } else {
      done = smaller<size_t>(count, from.scale_run - first % from.scale_run);
      floats::widen_scaled<std::int8_t, 0>(bytes + first, from.scales + scale, done, out);
    }
  }
}

// The scratch space that as_floats takes.
inline size_t room_to_widen(const Operand& operand) noexcept {
  return operand.dtype == DType::kFloat32 ? 0 : whole(operand.dims.count);
}

// The operand where it lies, or widened into `scratch`, which then moves on. Null if it is absent.
inline const float* as_floats(const Operand& operand, float*& scratch) noexcept {
  if (operand.dtype == DType::kFloat32) return static_cast<const float*>(operand.data);
  float* out = scratch;
  scratch += room_to_widen(operand);
  widen(operand, 0, operand.dims.count, out);
  return out;
}

}  // namespace BINWEIGHTS_ISA
}  // namespace binweights::runtime
