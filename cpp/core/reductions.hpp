// Statistics, histograms and differences of whole tensors, in the engine's fixed memory.
//
// The tensors are float32, float64, int64 or uint64. These throw what `stream` does. Sums may
// differ in their last bits from run to run, so nothing here is ever stored in a file.
#pragma once

#include <utility>

#include "job.hpp"

namespace binweights::core {

using Range = std::pair<double, double>;
using Histogram = std::vector<std::int64_t>;

std::vector<Summary> summarize(const std::vector<Tensor>& tensors, const Settings& settings);

// Counts the values in each tensor's range, which includes both ends.
std::vector<Histogram> count_bins(const std::vector<Tensor>& tensors,
                                  const std::vector<Range>& ranges, std::int32_t bins,
                                  const Settings& settings);

// Tensor 2k against tensor 2k + 1, which has the same grid.
std::vector<Difference> compare(const std::vector<Tensor>& tensors, Tolerance tolerance,
                                const Settings& settings);

}  // namespace binweights::core
