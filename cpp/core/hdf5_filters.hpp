// The loops of HDF5's filters. Python inflates.
#pragma once

#include <cstddef>
#include <cstdint>

namespace binweights::core {

// `planes` holds the first byte of all `count` values, then the second, and so on.
void unshuffle(const std::uint8_t* planes, std::uint8_t* values, std::size_t count,
               std::size_t width);

// Continues HDF5's Fletcher-32 from `previous`. Only the last piece may have an odd size.
// Both halves are reduced modulo 65535, where HDF5 may store 65535 for 0.
std::uint32_t fletcher32(const std::uint8_t* data, std::size_t size, std::uint32_t previous);

// Returns the size of an LZF stream's content, or -1 if it is malformed or does not fit.
std::int64_t unpack_lzf(const std::uint8_t* data, std::size_t size, std::uint8_t* content,
                        std::size_t room);

}  // namespace binweights::core
