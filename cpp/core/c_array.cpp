#include "c_array.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace binweights::core {
namespace {

constexpr auto kTexts = [] {
  std::array<std::array<char, 4>, 256> texts = {};
  for (std::size_t byte = 0; byte < texts.size(); ++byte) {
    const auto digit = [](std::size_t value) { return static_cast<char>('0' + value % 10); };
    // A leading zero would make the number octal.
    texts[byte] = {byte < 100 ? ' ' : digit(byte / 100), byte < 10 ? ' ' : digit(byte / 10),
                   digit(byte), ','};
  }
  return texts;
}();

}  // namespace

void spell_bytes(const std::uint8_t* data, std::size_t size, char* text) {
  for (std::size_t start = 0; start < size; start += kBytesPerLine) {
    const std::size_t end = std::min(start + kBytesPerLine, size);
    for (std::size_t i = start; i < end; ++i, text += 4) {
      std::memcpy(text, kTexts[data[i]].data(), 4);
    }
    *text++ = '\n';
  }
}

}  // namespace binweights::core
