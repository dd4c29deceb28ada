// Reads the header and index of a .bin from a file.
#pragma once

#include <binweights/format.hpp>
#include <cstdint>
#include <stdexcept>
#include <vector>

namespace binweights::core {

struct FormatError : std::runtime_error {
  explicit FormatError(Error error) : std::runtime_error(describe(error)) {}
};

template <class T>
T checked(Result<T> result) {
  if (!result) throw FormatError(result.error());
  return *result;
}

// Checks all that Reader::open does but the tensors' CRCs. The result points into `bytes`.
// Throws FormatError or IoError.
format::Index read_index(int fd, std::int64_t file_size, std::vector<std::uint8_t>& bytes);

}  // namespace binweights::core
