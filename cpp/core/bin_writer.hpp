// Places the tensors of a .bin, and writes its header, index and manifest.
#pragma once

#include <binweights/format.hpp>
#include <cstdint>
#include <vector>

#include "bin_index.hpp"
#include "manifest.hpp"

namespace binweights::core {

// An entry takes no more memory here than it does in the index. Throws FormatError or IoError.
class BinWriter {
 public:
  BinWriter(int fd, int manifest_fd, std::uint32_t alignment, TextMap metadata);

  // Returns the offset for the next entry's bytes.
  std::int64_t place(DType dtype, std::int64_t nbytes);
  // In the order in which they were placed: tensors, and after end_tensors, attachments.
  void add(const BinEntry& entry);
  void end_tensors();
  // Both are numbers of entries.
  void link_scales(std::size_t tensor, std::uint32_t scales);

  // Completes both files. What it writes has passed the reader's validation.
  // `details` is further members of the manifest's top-level object.
  void finish(std::string_view details);

 private:
  using Bytes = std::vector<std::uint8_t>;

  Bytes encode_index();

  int fd_;
  TextMap metadata_;
  Manifest manifest_;
  format::Header header_;
  Bytes records_;  // Their places in the pool still count from its start.
  Bytes pool_;
};

}  // namespace binweights::core
