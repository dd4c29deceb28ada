// Writes tensors into a file, quantising some of them.
#pragma once

#include "scales.hpp"

namespace binweights::core {

// See FileSink. With an fd below zero nothing is written, but all else is worked out.
struct Destination {
  int fd;
  const std::vector<std::int64_t>& offsets;
  bool write_back;
};

struct Written {
  struct Quantized {
    std::vector<float> scales;  // None for blocks.
    Loss loss;
  };

  std::vector<std::uint32_t> crcs;    // For each tensor.
  std::vector<std::int64_t> flushed;  // For each tensor, as `stream` counts them.
  std::vector<Quantized> quantized;   // For each encoding.
};

// Sets the tensors' `block`. Throws QuantizeError, or what `stream` does.
Written write(std::vector<Tensor>& tensors, const std::vector<Encoding>& encodings,
              const Destination& destination, const Settings& settings);

}  // namespace binweights::core
