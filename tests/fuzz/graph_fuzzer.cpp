// Whatever graph `prepare` accepts must run within its arena and the file, and must give a result
// that does not depend on what the arena held before.
#include <binweights/runtime.hpp>
#include <cstdlib>
#include <vector>

#include "../cpp/repair.hpp"

namespace {

using namespace binweights;

constexpr std::size_t kLargestRun = 1 << 14;  // Bytes of arena. Larger models are only planned.

void require(bool ok) {
  if (!ok) std::abort();
}

std::vector<std::uint8_t> result_of(const Reader& reader, std::size_t size, std::uint8_t dirt) {
  std::vector<std::uint8_t> arena(size, dirt);
  Model model;
  require(model.prepare(reader, kAllOperators, arena.data(), size) == Error::kOk);
  for (std::size_t i = 0; i < model.input_count(); ++i) {
    unsigned next = 0;
    for (float& x : model.input(i).values) x = static_cast<float>(next++ % 3);
  }
  const Error error = model.run();
  require(error == Error::kOk || error == Error::kOutOfRange);
  std::vector<std::uint8_t> result;
  for (std::size_t i = 0; i < model.output_count() && error == Error::kOk; ++i) {
    const Value out = model.output(i);
    std::size_t count = 1;
    for (const std::uint32_t length : out.shape) count *= length;
    require(count == out.values.size() && out.name.find('\0') == std::string_view::npos);
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(out.values.data());
    result.insert(result.end(), bytes, bytes + sizeof(float) * count);
  }
  static_cast<void>(self_test(reader, model));
  return result;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::vector<std::uint8_t> file(data, data + size);
  repair_checksums(file.data(), size);
  const auto reader = Reader::open(file.data(), size, Check::kIndex);
  if (!reader) return 0;

  Model model;
  if (model.prepare(*reader, kAllOperators, nullptr, 0) != Error::kArenaTooSmall) return 0;
  std::vector<std::uint8_t> room(model.arena_size());
  const Error error = model.prepare(*reader, kAllOperators, room.data(), room.size());
  require(error != Error::kOk && model.run() == Error::kNotPrepared);
  if (error != Error::kArenaTooSmall || model.arena_size() > kLargestRun) return 0;
  require(result_of(*reader, model.arena_size(), 0) == result_of(*reader, model.arena_size(), 255));
  return 0;
}

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

// Most changes to a whole file stop at the reader, which has its own fuzzer. These go to the graph.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  repair_checksums(data, size);
  const Span<const std::uint8_t> graph =
      Reader::open(data, size, Check::kIndex)->attachment("graph")->bytes();
  if (graph.size() < 4 || seed % 16 == 0) return LLVMFuzzerMutate(data, size, most);
  std::uint8_t* word = data + (graph.data() - data) + seed / 1024 % (graph.size() / 4) * 4;
  if (seed % 2 == 0) {
    LLVMFuzzerMutate(word, 4, 4);
  } else {
    store_le(word, seed / 2 % 13 - 3);
  }
  return size;
}
