#include "deflate_blocks.hpp"

#include <binweights/bytes.hpp>

namespace binweights::core {

// RFC 1951, 3.2.7: 3 bits of kind, counts of 5, 5 and 4 bits, then 3 bits for each code length.
std::vector<std::size_t> likely_block_starts(const std::uint8_t* data, std::size_t size) {
  std::vector<std::size_t> starts;
  for (std::size_t i = 0; i + 10 <= size; ++i) {
    if ((data[i] & 7) != 0b100) continue;
    const std::uint32_t counts = load_u32(data + i) >> 3;
    if ((counts & 31) > 29 || (counts >> 5 & 31) > 29) continue;
    const std::uint32_t count = (counts >> 10 & 15) + 4;
    std::uint64_t lengths = load_u64(data + i + 2) >> 1 & ((std::uint64_t{1} << 3 * count) - 1);
    std::uint32_t space = 0;  // A complete code fills all 128 strings of seven bits.
    for (int code = 0; code < 19; ++code, lengths >>= 3) space += 128U >> (lengths & 7) & 127;
    if (space == 128) starts.push_back(i);
  }
  return starts;
}

}  // namespace binweights::core
