#include "hdf5_filters.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace binweights::core {
namespace {

template <std::size_t kWidth>
using Width = std::integral_constant<std::size_t, kWidth>;

// With a constant width, the compiler turns this into vector interleaves.
template <class Size>
void interleave(const std::uint8_t* __restrict planes, std::uint8_t* __restrict values,
                std::size_t count, Size width) {
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t byte = 0; byte < width; ++byte) {
      values[i * width + byte] = planes[byte * count + i];
    }
  }
}

}  // namespace

void unshuffle(const std::uint8_t* planes, std::uint8_t* values, std::size_t count,
               std::size_t width) {
  switch (width) {
    case 2: return interleave(planes, values, count, Width<2>());
    case 4: return interleave(planes, values, count, Width<4>());
    case 8: return interleave(planes, values, count, Width<8>());
    default: return interleave(planes, values, count, width);
  }
}

std::uint32_t fletcher32(const std::uint8_t* data, std::size_t size, std::uint32_t previous) {
  constexpr std::uint32_t kModulus = 65535;
  constexpr std::size_t kBlock = 256;  // Words whose weighted sum fits 32 bits.
  std::uint32_t low = previous & 0xFFFF;
  std::uint32_t high = previous >> 16;
  for (std::size_t words = size / 2; words > 0;) {
    const auto count = static_cast<std::uint32_t>(std::min(words, kBlock));
    std::uint32_t sum = 0;
    std::uint32_t weighted = 0;
    for (std::uint32_t weight = count; weight > 0; --weight, data += 2) {
      const std::uint32_t word = std::uint32_t{data[0]} << 8 | data[1];
      sum += word;
      weighted += weight * word;
    }
    high = (high + count * low + weighted) % kModulus;
    low = (low + sum) % kModulus;
    words -= count;
  }
  if (size % 2 != 0) {
    low = (low + (std::uint32_t{data[0]} << 8)) % kModulus;
    high = (high + low) % kModulus;
  }
  return high << 16 | low;
}

std::int64_t unpack_lzf(const std::uint8_t* data, std::size_t size, std::uint8_t* content,
                        std::size_t room) {
  constexpr std::size_t kLongestLiteral = 32;
  std::size_t done = 0;
  for (std::size_t at = 0; at < size;) {
    const std::size_t control = data[at++];
    if (control < kLongestLiteral) {  // Bytes as they are.
      const std::size_t length = control + 1;
      const std::size_t most = std::min(size - at, room - done);
      if (length > most) return -1;
      if (most >= kLongestLiteral) {
        std::memcpy(content + done, data + at, kLongestLiteral);  // A fixed size needs no call.
      } else {
        std::memcpy(content + done, data + at, length);
      }
      at += length;
      done += length;
      continue;
    }
    std::size_t length = (control >> 5) + 2;  // A copy of earlier bytes, which may overlap itself.
    if (length == 9 && at < size) length += data[at++];
    if (at == size) return -1;
    const std::size_t distance = ((control & 31) << 8 | data[at++]) + 1;
    if (distance > done || length > room - done) return -1;
    for (; length != 0; --length, ++done) content[done] = content[done - distance];
  }
  return static_cast<std::int64_t>(done);
}

}  // namespace binweights::core
