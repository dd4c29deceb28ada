// Writes a manifest as its entries arrive: JSON with one entry to a line, for grep and diff.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "box.hpp"

namespace binweights::core {

using TextMap = std::map<std::string, std::string>;

struct BinEntry {
  std::string_view name;
  DType dtype = DType::kUInt8;
  Extents shape;
  std::int64_t offset = 0;
  std::int64_t nbytes = 0;
  std::uint32_t crc = 0;
  // For the manifest only. `details` is empty, or further members of the entry's JSON object.
  std::string_view source_name;
  std::string_view details;
};

// All but the constructor may throw IoError.
class Manifest {
 public:
  Manifest(int fd, std::uint32_t alignment, const TextMap& metadata);

  void add(const BinEntry& entry);
  // The entries that follow are attachments.
  void end_tensors();
  // `details` is further members of the top-level object.
  void finish(std::uint64_t id, std::string_view details);

 private:
  void flush();

  int fd_;
  std::string json_;  // What has not been written yet.
  std::int64_t written_ = 0;
  std::size_t id_at_ = 0;
  bool list_is_empty_ = true;
};

}  // namespace binweights::core
