// Recomputes the checksums of a damaged .bin, so that the checks behind them are reached.
#pragma once

#include <binweights/format.hpp>

// Safe on any bytes. Checksums that cannot be located stay as they are.
inline void repair_checksums(std::uint8_t* file, std::size_t size) {
  using namespace binweights;
  using namespace binweights::format;
  if (size < header::kSize) return;
  const std::uint64_t start = load_u64(file + header::kIndexOffset);
  if (start >= header::kSize && start <= size) {
    const auto index = static_cast<std::size_t>(start);
    std::uint32_t count =
        load_u32(file + header::kTensorCount) + load_u32(file + header::kAttachmentCount);
    for (std::size_t at = index; count != 0 && size - at >= entry::kSize; at += entry::kSize) {
      const std::uint64_t offset = load_u64(file + at + entry::kOffset);
      const std::uint64_t nbytes = load_u64(file + at + entry::kBytes);
      if (offset <= index && nbytes <= index - offset) {
        store_le(file + at + entry::kCrc, crc32c(file + offset, static_cast<std::size_t>(nbytes)));
      }
      --count;
    }
    store_le(file + header::kIndexCrc, crc32c(file + index, size - index));
  }
  store_le(file + header::kCrc, crc32c(file, header::kCrc));
}
