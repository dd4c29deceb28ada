// Copies a box of elements between any two sets of strides.
#pragma once

#include <vector>

#include "box.hpp"
#include "kernels.hpp"

namespace binweights::core {

// One per thread. Meant for boxes that fit the cache.
class Copier {
 public:
  explicit Copier(const Kernels& kernels) : kernels_(kernels) {}

  // Strides and `size`, the size of an element, are in bytes.
  void copy(const std::byte* in, std::byte* out, Axes axes, std::int64_t size);

 private:
  bool weave(const std::byte* in, std::byte* out, Axes axes, std::int64_t size) const;
  bool transpose(const std::byte* in, std::byte* out, Axes axes, std::int64_t size);
  template <std::size_t kPart>
  void copy_elements(const std::byte* in, std::byte* out, Axes axes, std::int64_t size);

  const Kernels& kernels_;
  std::vector<std::int64_t> in_offsets_;
  std::vector<std::int64_t> out_offsets_;
};

}  // namespace binweights::core
