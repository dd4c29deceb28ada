// Spells bytes as the initialiser of a C array.
#pragma once

#include <cstddef>
#include <cstdint>

namespace binweights::core {

inline constexpr std::size_t kBytesPerLine = 24;

// Each byte takes four characters, such as " 17,". Every line ends in a newline, the last too.
constexpr std::size_t spelled_size(std::size_t size) {
  return 4 * size + (size + kBytesPerLine - 1) / kBytesPerLine;
}

// `text` has room for spelled_size(size) characters.
void spell_bytes(const std::uint8_t* data, std::size_t size, char* text);

}  // namespace binweights::core
