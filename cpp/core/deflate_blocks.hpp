// Finds places in the middle of a deflate stream where inflating might start.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace binweights::core {

// The offsets at which the bytes read as the header of a block that has its own Huffman codes and
// is not the last. One block in eight starts on a byte, and most of the results are chance.
std::vector<std::size_t> likely_block_starts(const std::uint8_t* data, std::size_t size);

}  // namespace binweights::core
