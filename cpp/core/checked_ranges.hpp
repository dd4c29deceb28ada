// Checks ranges of files against their stored checksums, on several threads.
#pragma once

#include <vector>

#include "job.hpp"

namespace binweights::core {

// A range of a file, and the tensor to name if it is damaged.
struct Checked {
  std::size_t tensor;
  int fd;
  Checksum checksum;
};

// Throws ChecksumError or IoError.
void verify_ranges(const std::vector<Checked>& ranges, const Settings& settings);

}  // namespace binweights::core
