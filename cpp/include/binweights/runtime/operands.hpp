// Finds where a node's weights lie, and checks that the operators can read them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "call.hpp"

namespace binweights::runtime {

// Fills in `dims` from lengths that are placed as its own are.
inline Error set_dims(Dims& dims, const std::int64_t (&n)[kMaxAxes], std::size_t rank) noexcept {
  if (rank > kMaxAxes) return Error::kBadInputShape;
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < kMaxAxes; ++axis) {
    if (n[axis] < 1 || (axis + rank < kMaxAxes && n[axis] != 1)) return Error::kBadInputShape;
    if (n[axis] > kMaxValues || count * n[axis] > kMaxValues) return Error::kModelTooLarge;
    count *= n[axis];
    dims.n[axis] = static_cast<std::uint32_t>(n[axis]);
  }
  dims.rank = static_cast<std::uint32_t>(rank);
  dims.count = static_cast<std::uint32_t>(count);
  return Error::kOk;
}

// `shape` is anything with size() and [], outermost axis first.
template <class Lengths>
inline Error set_dims(Dims& dims, const Lengths& shape) noexcept {
  std::int64_t n[kMaxAxes] = {1, 1, 1, 1};
  const std::size_t rank = shape.size();
  for (std::size_t axis = 0; axis < rank && rank <= kMaxAxes; ++axis) {
    n[kMaxAxes - rank + axis] = static_cast<std::int64_t>(shape[axis]);
  }
  return set_dims(dims, n, rank);
}

// The scales must vary along adjacent axes only.
inline Error bind_scales(const Tensor& tensor, Operand& operand) noexcept {
  const Result<Tensor> scales = tensor.scales();
  if (!scales) return scales.error();
  const auto values = scales->values<float>();
  if (!values) return values.error();
  operand.scales = values->data();
  operand.scale_count = static_cast<std::uint32_t>(values->size());
  operand.scale_run = 1;
  std::uint32_t covered = 1;
  for (std::size_t axis = operand.dims.rank; axis-- != 0;) {
    const auto length = static_cast<std::uint32_t>(tensor.shape()[axis]);
    if (scales->shape()[axis] == length) {
      covered *= length;
    } else if (covered == 1) {
      operand.scale_run *= length;
    } else if (covered != operand.scale_count) {
      return Error::kBadScales;
    }
  }
  return Error::kOk;
}

inline Error bind_tensor(const Tensor& tensor, Operand& operand) noexcept {
  const DType dtype = tensor.dtype();
  if (dtype != DType::kFloat32 && dtype != DType::kFloat16 && dtype != DType::kBFloat16 &&
      dtype != DType::kInt8) {
    return Error::kWrongDType;
  }
  const Error error = set_dims(operand.dims, tensor.shape());
  if (error != Error::kOk) return error == Error::kBadInputShape ? Error::kBadGraph : error;
  operand.dtype = dtype;
  operand.data = tensor.bytes().data();  // As well aligned as the graph, which was checked.
  return dtype == DType::kInt8 ? bind_scales(tensor, operand) : Error::kOk;
}

}  // namespace binweights::runtime
