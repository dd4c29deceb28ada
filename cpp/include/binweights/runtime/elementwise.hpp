// Activations, and arithmetic on two inputs that broadcast as in NumPy.
#pragma once

#include "functions.hpp"

namespace binweights::runtime {
inline namespace BINWEIGHTS_ISA {

inline Error check_activation(const Call& call, Needs& /*needs*/) noexcept {
  return is_activation(call, 0) ? Error::kOk : Error::kBadGraph;
}

inline bool run_activation(const Call& call) noexcept {
  activate(call, 0, input(call), call.out, call.dims.count);
  return true;
}

// Parameter 0. The numbers are part of the file format.
enum class Arithmetic : std::uint8_t {
  kAdd = 0,
  kSubtract = 1,
  kMultiply = 2,
  kDivide = 3,
  kMaximum = 4,
  kMinimum = 5,
  kPrelu = 6,
};

inline Error check_elementwise(const Call& call, Needs& needs) noexcept {
  const Dims& other = call.operands[1].dims;
  if (!has(call, 1) || !within(call.parameters[0], 0, std::int32_t(Arithmetic::kPrelu))) {
    return Error::kBadGraph;
  }
  needs.rank = larger(needs.rank, other.rank);
  for (size_t axis = 0; axis < kMaxAxes; ++axis) {
    if (needs.n[axis] == 1) needs.n[axis] = other.n[axis];
    if (other.n[axis] != 1 && other.n[axis] != needs.n[axis]) return Error::kBadInputShape;
  }
  return Error::kOk;
}

// Where a row of the output starts in an input.
inline const float* broadcast_row(const Call& call, size_t slot, size_t row) noexcept {
  const Dims& dims = call.operands[slot].dims;
  if (dims.count == call.dims.count) return input(call, slot) + row * dims.n[3];
  size_t offset = 0;
  for (size_t axis = 3, stride = dims.n[3]; stride != dims.count; row /= call.dims.n[axis]) {
    if (dims.n[--axis] != 1) offset += row % dims.n[axis] * stride;
    stride *= dims.n[axis];
  }
  return input(call, slot) + offset;
}

inline bool run_elementwise(const Call& call) noexcept {
  const Dims& first = call.operands[0].dims;
  const Dims& second = call.operands[1].dims;
  const auto arithmetic = static_cast<Arithmetic>(call.parameters[0]);
  const size_t count = call.dims.count;
  const bool flat = first.count == count && (second.count == count || second.count == 1);
  const size_t length = flat ? count : call.dims.n[3];
  const bool a_varies = flat || first.n[3] != 1;
  const bool b_varies = flat ? second.count != 1 : second.n[3] != 1;
  for (size_t row = 0; row < count / length; ++row) {
    const float* from_a = broadcast_row(call, 0, row);
    const float* from_b = broadcast_row(call, 1, row);
    generate(call.out + row * length, length, [=](size_t i) {
      const F32 a = a_varies ? load_floats(from_a + i) : splat(*from_a);
      const F32 b = b_varies ? load_floats(from_b + i) : splat(*from_b);
      switch (arithmetic) {
        case Arithmetic::kAdd: return a + b;
        case Arithmetic::kSubtract: return a - b;
        case Arithmetic::kMultiply: return a * b;
        case Arithmetic::kDivide: return a / b;
        case Arithmetic::kMaximum: return at_least(a, b);
        case Arithmetic::kMinimum: return at_most(a, b);
        case Arithmetic::kPrelu: break;
      }
      return a > 0 ? a : a * b;
    });
  }
  return true;
}

inline constexpr Operator kActivation = {Op::kActivation, Sharing::kIfLastUse, check_activation,
                                         run_activation};
inline constexpr Operator kElementwise = {Op::kElementwise, Sharing::kIfLastUse, check_elementwise,
                                          run_elementwise};

}  // namespace BINWEIGHTS_ISA
}  // namespace binweights::runtime
