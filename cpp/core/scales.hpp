// How tensors are to be quantised, and the pass that finds the scales of scaled integers.
#pragma once

#include "job.hpp"

namespace binweights::core {

struct Encoding {
  std::size_t tensor = 0;      // Its number. The tensor is float32.
  DType dtype = DType::kInt8;  // Or int16, q8_0 or q4_0. The rest is for the first two.
  Dims shape;
  Dims axes;                  // Those of `shape` along which the scale varies.
  bool power_of_two = false;  // Otherwise the scales follow TFLite's rule.
};

// The largest magnitude that scaled integers take, so that none decodes to infinity.
inline constexpr float kLargestScaled = 0x1p127F;

struct Scales {
  std::size_t count = 0;
  // At least `count`. Where channels are few, they repeat so that the kernels get long spans.
  std::vector<float> values;
  std::vector<double> exact;  // See Scaling, also for `gain`.
  Channels channels;          // From an element's number to one of `values`.
  float gain = 1;
};

// Reads the tensors that need scales once, and returns an item for each encoding. A tensor with a
// value that is not finite or too large gets no values. Throws what `stream` does.
std::vector<Scales> find_scales(const std::vector<Tensor>& tensors,
                                const std::vector<Encoding>& encodings, const Settings& settings);

}  // namespace binweights::core
