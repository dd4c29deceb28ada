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

// `mapping` may be a shared mapping of the one file that all the ranges lie in, which saves
// copying them. Its pages do not stay resident. Throws ChecksumError or IoError.
void verify_ranges(const std::vector<Checked>& ranges, const Settings& settings,
                   const std::byte* mapping = nullptr);

}  // namespace binweights::core
