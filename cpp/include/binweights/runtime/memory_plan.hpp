// Places buffers in the arena so that those in use at the same time do not overlap.
#pragma once

#include <cstddef>
#include <cstdint>

#include "call.hpp"

namespace binweights::runtime {

inline constexpr std::uint16_t kNone = 0xFFFF;
inline constexpr std::uint32_t kMaxArenaFloats = (1U << 30) - (1U << 20);

// To whole cache lines.
constexpr std::uint64_t padded(std::uint64_t floats) noexcept {
  return (floats + 15) & ~std::uint64_t{15};
}

struct Buffer {
  std::uint32_t size;  // In floats, as is the offset. 0 if it needs no place.
  std::uint32_t offset;
  std::uint16_t last;  // The last node that uses it. The first is the one that it belongs to.
  std::uint16_t next;  // The placed buffer with the next higher offset.
};

// The plan for one node. The steps open the arena, and have one size on every CPU.
struct Step {
  Dims dims;
  Buffer buffers[2];  // Its value and its scratch space.
  std::uint32_t state;
  std::uint16_t home;  // The node whose buffer holds the value, or kNone if none needs it.
  std::uint8_t op;
  bool feeds;  // The next node that is needed runs this one. See Feeder.
};
static_assert(sizeof(Step) == 56);

// Takes the largest buffer first, and gives each the lowest offset that is free while it lives.
// Returns the floats needed, which may be more than kMaxArenaFloats.
inline std::uint64_t place_buffers(Span<Step> steps) noexcept {
  const auto buffer = [&](std::size_t id) -> Buffer& { return steps[id / 2].buffers[id % 2]; };
  for (std::size_t id = 0; id < 2 * steps.size(); ++id) buffer(id).offset = kAbsent;
  std::uint16_t lowest = kNone;
  for (std::uint64_t total = 0;;) {
    std::size_t id = 0;
    std::uint32_t size = 0;
    for (std::size_t other = 0; other < 2 * steps.size(); ++other) {
      if (buffer(other).offset != kAbsent || buffer(other).size <= size) continue;
      id = other;
      size = buffer(other).size;
    }
    if (size == 0 || total > kMaxArenaFloats) return total;

    Buffer& chosen = buffer(id);
    std::uint32_t offset = 0;
    for (std::size_t at = lowest; at != kNone; at = buffer(at).next) {
      const Buffer& other = buffer(at);
      if (other.last < id / 2 || chosen.last < at / 2) continue;
      if (other.offset >= offset + size) break;
      if (other.offset + other.size > offset) offset = other.offset + other.size;
    }
    std::uint16_t* link = &lowest;
    while (*link != kNone && buffer(*link).offset < offset) link = &buffer(*link).next;
    chosen.offset = offset;
    chosen.next = *link;
    *link = static_cast<std::uint16_t>(id);
    if (offset + size > total) total = offset + size;
  }
}

}  // namespace binweights::runtime
