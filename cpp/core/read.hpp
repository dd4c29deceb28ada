// Reads a tensor into a caller's array.
#pragma once

#include "job.hpp"

namespace binweights::core {

// `array` has room for the whole tensor. Returns and throws what `stream` does.
std::int64_t read(const Tensor& tensor, std::byte* array, const Settings& settings);

}  // namespace binweights::core
