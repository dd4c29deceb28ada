// The operators that only move values.
#pragma once

#include "kernel.hpp"

namespace binweights::runtime {
inline namespace BINWEIGHTS_ISA {

// A weight as a value, for the operators that take only nodes.
inline Error check_constant(const Call& call, Needs& needs) noexcept {
  const Dims& dims = call.operands[kKernel].dims;
  for (size_t axis = 0; axis < kMaxAxes; ++axis) needs.n[axis] = dims.n[axis];
  needs.rank = larger<std::uint32_t>(dims.rank, 1);
  return dims.count != 0 ? Error::kOk : Error::kBadGraph;
}

inline bool run_constant(const Call& call) noexcept {
  widen(call.operands[kKernel], 0, call.dims.count, call.out);
  return true;
}

// The parameters are the rank and the lengths, of which one may be -1. A rank of 0 keeps the shape.
// Nothing needs to run.
inline Error check_reshape(const Call& call, Needs& needs) noexcept {
  if (!within(call.parameters[0], 0, kMaxAxes)) return Error::kBadGraph;
  if (call.parameters[0] == 0) return Error::kOk;
  needs.rank = static_cast<std::uint32_t>(call.parameters[0]);
  auto rest = static_cast<std::int32_t>(call.operands[0].dims.count);
  std::int64_t* open = nullptr;
  for (size_t axis = 0; axis < kMaxAxes; ++axis) {
    const size_t place = axis + needs.rank;
    const std::int32_t length = place < kMaxAxes ? 1 : call.parameters[1 + place - kMaxAxes];
    needs.n[axis] = length;
    if (length == -1 && open == nullptr) {
      open = &needs.n[axis];
      continue;
    }
    if (length < 1) return Error::kBadGraph;
    if (rest % length != 0) return Error::kBadInputShape;
    rest /= length;
  }
  if (open != nullptr) *open = rest;
  return open != nullptr || rest == 1 ? Error::kOk : Error::kBadInputShape;
}

// Parameter 0 is the axis, as an index into Dims::n.
inline Error check_concatenate(const Call& call, Needs& needs) noexcept {
  if (!within(call.parameters[0], 0, kMaxAxes - 1)) return Error::kBadGraph;
  for (size_t slot = 1; slot < kInputSlots && has(call, slot); ++slot) {
    for (size_t axis = 0; axis < kMaxAxes; ++axis) {
      const std::uint32_t length = call.operands[slot].dims.n[axis];
      if (axis == size_parameter(call, 0)) {
        needs.n[axis] += length;
      } else if (needs.n[axis] != length) {
        return Error::kBadInputShape;
      }
    }
  }
  return Error::kOk;
}

inline bool run_concatenate(const Call& call) noexcept {
  size_t rows = 1;
  for (std::int32_t axis = 0; axis < call.parameters[0]; ++axis) rows *= call.dims.n[axis];
  const size_t pitch = call.dims.count / rows;
  float* out = call.out;
  for (size_t slot = 0; slot < kInputSlots && has(call, slot); ++slot) {
    const size_t length = call.operands[slot].dims.count / rows;
    for (size_t row = 0; row < rows; ++row) {
      const float* in = input(call, slot) + row * length;
      generate(out + row * pitch, length, [=](size_t i) { return load_floats(in + i); });
    }
    out += length;
  }
  return true;
}

// Permutes, flips, pads and crops. Each parameter but the last has an entry for each output axis.
enum RearrangeParameter : std::uint8_t {
  kSource = 0,   // The input's axis.
  kLeading = 4,  // Zeros to add, or if negative, cells to drop.
  kTrailing = 8,
  kLength = 12,  // If not 0, replaces the length that results.
  kFlips = 16,   // A bit for each axis.
};

inline Error check_rearrange(const Call& call, Needs& needs) noexcept {
  constexpr auto kMost = static_cast<std::int32_t>(kMaxValues);
  unsigned seen = 0;
  for (size_t axis = 0; axis < kMaxAxes; ++axis) {
    const std::int32_t* p = call.parameters + axis;
    if (!within(p[kSource], 0, kMaxAxes - 1) || !within(p[kLeading], -kMost, kMost)) {
      return Error::kBadGraph;
    }
    seen |= 1U << p[kSource];
    const std::int64_t length = call.operands[0].dims.n[p[kSource]];
    needs.n[axis] = p[kLength] != 0 ? p[kLength] : length + p[kLeading] + p[kTrailing];
  }
  return seen == 15 ? Error::kOk : Error::kBadGraph;
}

inline bool run_rearrange(const Call& call) noexcept {
  // For each output axis: the positions that come from the input, and the step there.
  std::int32_t first[kMaxAxes];
  std::int32_t end[kMaxAxes];
  std::ptrdiff_t step[kMaxAxes];
  const Dims& dims = call.operands[0].dims;
  const float* corner = input(call);
  size_t filled = 1;
  for (size_t axis = 0; axis < kMaxAxes; ++axis) {
    const std::int32_t* p = call.parameters + axis;
    const auto length = static_cast<std::int32_t>(dims.n[p[kSource]]);
    first[axis] = larger<std::int32_t>(p[kLeading], 0);
    end[axis] = smaller(p[kLeading] + length, static_cast<std::int32_t>(call.dims.n[axis]));
    filled *= size_t(larger<std::int32_t>(end[axis] - first[axis], 0));
    if (filled == 0) break;
    step[axis] = 1;
    for (size_t later = size_t(p[kSource]) + 1; later < kMaxAxes; ++later) {
      step[axis] *= std::ptrdiff_t(dims.n[later]);
    }
    const std::int32_t skipped = first[axis] - p[kLeading];
    const bool flips = (call.parameters[kFlips] >> axis & 1) != 0;
    corner += (flips ? length - 1 - skipped : skipped) * step[axis];
    if (flips) step[axis] = -step[axis];
  }
  if (filled != call.dims.count) clear(call.out, call.dims.count);
  if (filled == 0) return true;
  const auto length = size_t(end[3] - first[3]);
  const std::uint32_t* n = call.dims.n;
  for (std::int32_t i = first[0]; i < end[0]; ++i) {
    for (std::int32_t j = first[1]; j < end[1]; ++j) {
      for (std::int32_t k = first[2]; k < end[2]; ++k) {
        const float* in = corner + ((i - first[0]) * step[0] + (j - first[1]) * step[1] +
                                    (k - first[2]) * step[2]);
        float* out =
            call.out + ((size_t(i) * n[1] + size_t(j)) * n[2] + size_t(k)) * n[3] + first[3];
        if (step[3] == 1) {
          generate(out, length, [=](size_t c) { return load_floats(in + c); });
        } else {
          for (size_t c = 0; c < length; ++c) out[c] = in[std::ptrdiff_t(c) * step[3]];
        }
      }
    }
  }
  return true;
}

// Tokens arrive as floats, which hold every whole number up to 2^24.
inline Error check_embedding(const Call& call, Needs& needs) noexcept {
  const Dims& table = call.operands[kKernel].dims;
  if (table.rank != 2 || table.n[2] > 1U << 24) return Error::kBadGraph;
  for (size_t axis = 1; axis < kMaxAxes; ++axis) needs.n[axis - 1] = needs.n[axis];
  needs.n[3] = table.n[3];
  ++needs.rank;
  return Error::kOk;
}

inline bool run_embedding(const Call& call) noexcept {
  const Operand& table = call.operands[kKernel];
  const size_t features = table.dims.n[3];
  for (size_t i = 0; i < call.operands[0].dims.count; ++i) {
    const float token = input(call)[i];
    if (!(token >= 0 && token < static_cast<float>(table.dims.n[2]))) return false;
    widen(table, static_cast<size_t>(token) * features, features, call.out + i * features);
  }
  return true;
}

inline constexpr Operator kConstant = {Op::kConstant, Sharing::kNever, check_constant,
                                       run_constant};
inline constexpr Operator kReshape = {Op::kReshape, Sharing::kAlways, check_reshape, nullptr};
inline constexpr Operator kConcatenate = {Op::kConcatenate, Sharing::kNever, check_concatenate,
                                          run_concatenate};
inline constexpr Operator kRearrange = {Op::kRearrange, Sharing::kNever, check_rearrange,
                                        run_rearrange};
inline constexpr Operator kEmbedding = {Op::kEmbedding, Sharing::kNever, check_embedding,
                                        run_embedding};

}  // namespace BINWEIGHTS_ISA
}  // namespace binweights::runtime
