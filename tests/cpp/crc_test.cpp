// Every variant that this CPU has against the table, and the table against RFC 3720.
#include <binweights/crc32c.hpp>
#include <numeric>
#include <random>
#include <vector>

#include "check.hpp"

namespace {

using namespace binweights;
using Bytes = std::vector<std::uint8_t>;

void the_table_gives_the_published_values() {
  const auto of = [](const Bytes& bytes) {
    return ~crc::by_table(~0U, bytes.data(), bytes.size());
  };
  Bytes ascending(32);
  std::iota(ascending.begin(), ascending.end(), 0);
  CHECK(of(Bytes(32, 0)) == 0x8A9136AA);
  CHECK(of(Bytes(32, 0xFF)) == 0x62A8AB43);
  CHECK(of(ascending) == 0x46DD794E);
  CHECK(of({ascending.rbegin(), ascending.rend()}) == 0x113FDB5C);
  CHECK(crc32c("56789", 5, crc32c("1234", 4)) == 0xE3069283);
}

// Each length up to past the short loops, and those around each multiple of a kibibyte.
template <class Variant>
void agrees_with_the_table(const char* name, Variant variant, std::size_t least = 0) {
  std::printf("testing %s\n", name);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): tests repeat.
  Bytes noise(70000);
  for (std::uint8_t& byte : noise) byte = static_cast<std::uint8_t>(random());
  for (std::size_t size = least; size < noise.size() - 64; ++size) {
    if (size > 1100 && (size + 1) % 1024 > 2 && size % 997 != 0) continue;
    const std::size_t shift = random() % 64;
    const Bytes bytes(noise.data(), noise.data() + shift + size);
    const auto state = static_cast<std::uint32_t>(random());
    const std::uint8_t* p = bytes.data() + shift;
    CHECK(variant(state, p, size) == crc::by_table(state, p, size));
  }
}

}  // namespace

int main() {
  the_table_gives_the_published_values();
  agrees_with_the_table("the chosen variant", crc::update);
  agrees_with_the_table("the small table", crc::by_table<4>);
  agrees_with_the_table("slices", crc::by_slices);
#ifdef BINWEIGHTS_CRC_TARGET
  if (crc::has_instruction()) agrees_with_the_table("the instruction", crc::by_instruction);
#endif
#ifdef BINWEIGHTS_CRC_FOLD_TARGET
  if (crc::has_folding()) agrees_with_the_table("folding", crc::by_folding, 256);
#endif
  return check::result();
}
