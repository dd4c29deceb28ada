// Writes the header, index and manifest of a .bin, and reads the first two back from a file.
#pragma once

#include <binweights/format.hpp>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "job.hpp"

namespace binweights::core {

struct BinEntry {
  std::string name;
  DType dtype = DType::kUInt8;
  Dims shape;
  std::int64_t offset = 0;
  std::int64_t nbytes = 0;
  std::uint32_t crc = 0;
  std::uint32_t scales = format::kNoScales;
  // For the manifest only. `details` is empty, or further members of the entry's JSON object.
  std::string source_name;
  std::string details;
};

struct BinIndex {
  std::uint32_t alignment = 64;
  std::size_t tensor_count = 0;
  std::vector<BinEntry> entries;  // Tensors, then attachments.
  std::map<std::string, std::string> metadata;
  std::uint64_t id = 0;
};

struct FormatError : std::runtime_error {
  explicit FormatError(Error error) : std::runtime_error(describe(error)) {}
};

// Completes a file whose payload is in place, and sets index.id. Returns the file's size.
// What it writes has passed the reader's validation; otherwise it throws FormatError.
std::int64_t write_index(int fd, BinIndex& index);

// `details` is further members of the top-level object.
void write_manifest(int fd, const BinIndex& index, const std::string& details);

// Checks all that Reader::open does but the tensors' CRCs. Throws FormatError or IoError.
BinIndex read_index(int fd, std::int64_t file_size);

}  // namespace binweights::core
