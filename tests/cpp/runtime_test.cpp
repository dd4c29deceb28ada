// The runtime as a device uses it, on a model with a self-test from Keras.
#include <binweights/runtime.hpp>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <vector>

#include "check.hpp"
#include "repair.hpp"

namespace {
std::size_t allocations = 0;
}

// Out of line, or GCC takes each pair for a mismatch of new and free.
[[gnu::noinline]] void* operator new(std::size_t size) {
  ++allocations;
  return std::malloc(size);
}
[[gnu::noinline]] void operator delete(void* p) noexcept { std::free(p); }
[[gnu::noinline]] void operator delete(void* p, std::size_t /*size*/) noexcept { std::free(p); }

namespace {

using namespace binweights;
using Bytes = std::vector<std::uint8_t>;

constexpr std::size_t kArenaSize = 4480;  // On every CPU.

Bytes fixture() {
  std::ifstream file(FIXTURES "/graph-v1.bin", std::ios::binary);
  const std::vector<char> text(std::istreambuf_iterator<char>(file), {});
  return {text.begin(), text.end()};
}

void the_arena_is_exact_at_any_address(const Reader& reader) {
  Model model;
  CHECK(model.prepare(reader, kAllOperators, nullptr, 0) == Error::kArenaTooSmall);
  Bytes arena(model.arena_size());
  CHECK(model.prepare(reader, kAllOperators, arena.data(), arena.size()) == Error::kArenaTooSmall);
  CHECK(model.arena_size() == kArenaSize);
  for (std::size_t offset = 0; offset < 64; ++offset) {
    Bytes dirty(offset + kArenaSize, 0xFF);  // NaNs, which would spread if they were ever used.
    CHECK(model.prepare(reader, kAllOperators, &dirty[offset], kArenaSize - 1) ==
          Error::kArenaTooSmall);
    CHECK(model.run() == Error::kNotPrepared && model.input().values.empty());
    CHECK(model.prepare(reader, kAllOperators, &dirty[offset], kArenaSize) == Error::kOk);
    const Result<float> error = self_test(reader, model);
    CHECK(error && *error < 1e-5F);
  }
}

void nothing_allocates(const Reader& reader) {
  const std::size_t earlier = allocations;
  Bytes arena(kArenaSize);
  const std::size_t before = allocations;
  CHECK(before != earlier);
  Model model;
  CHECK(model.prepare(reader, kAllOperators, arena.data(), arena.size()) == Error::kOk);
  CHECK(self_test(reader, model));
  CHECK(allocations == before);
}

void options_choose_shapes_and_layers(const Reader& reader) {
  Bytes arena(1 << 16);
  const std::uint32_t larger[] = {20, 9, 3};
  const Span<const std::uint32_t> shapes[] = {larger};
  const std::string_view layers[] = {"conv"};
  const std::string_view unknown[] = {"nothing"};
  const runtime::Operator only_conv[] = {runtime::kConv};
  Model model;
  const auto prepare = [&](Span<const runtime::Operator> operators, const ModelOptions& options) {
    return model.prepare(reader, operators, arena.data(), arena.size(), options);
  };
  CHECK(prepare(only_conv, {shapes, layers}) == Error::kOk);
  const Value out = model.output();
  CHECK(out.name == "conv" && out.shape.size() == 3 && out.shape[0] == 10 && out.shape[1] == 5);
  CHECK(out.values.size() == 10 * 5 * 18 && model.output(1).values.empty());
  CHECK(self_test(reader, model).error() == Error::kBadInputShape);

  CHECK(prepare(only_conv, {}) == Error::kUnsupportedOperator && !model.failed_layer().empty());
  CHECK(prepare(kAllOperators, {shapes, {}}) == Error::kBadInputShape);
  CHECK(model.failed_layer() == "scores:logits");
  CHECK(prepare(kAllOperators, {{}, unknown}) == Error::kNoSuchLayer);

  CHECK(prepare(kAllOperators, {}) == Error::kOk && model.input(1).name == "tokens");
  for (const float token : {-1.0F, 4.0F, __builtin_nanf("")}) {
    for (float& x : model.input(1).values) x = token;
    CHECK(model.run() == Error::kOutOfRange && model.failed_layer() == "embedding");
  }
}

void damage_is_found(const Bytes& original) {
  const Reader intact = *Reader::open(original.data(), original.size());
  const auto place_of = [&](const Tensor& t) { return t.bytes().data() - original.data(); };
  Bytes arena(kArenaSize);
  Model model;

  Bytes file = original;  // The graph is checked even where the weights are not.
  file[place_of(*intact.attachment("graph")) + 100] ^= 1;
  Reader reader = *Reader::open(file.data(), file.size(), Check::kIndex);
  CHECK(model.prepare(reader, kAllOperators, arena.data(), arena.size()) == Error::kBadGraph);

  file = original;
  file[place_of(*intact.find("scores/bias")) + 3] ^= 0x80;
  repair_checksums(file.data(), file.size());
  reader = *Reader::open(file.data(), file.size());
  CHECK(model.prepare(reader, kAllOperators, arena.data(), arena.size()) == Error::kOk);
  CHECK(self_test(reader, model).error() == Error::kSelfTestFailed);
}

}  // namespace

int main() {
  const Bytes file = fixture();
  const Result<Reader> reader = Reader::open(file.data(), file.size());
  if (CHECK(reader)) {
    the_arena_is_exact_at_any_address(*reader);
    nothing_allocates(*reader);
    options_choose_shapes_and_layers(*reader);
    damage_is_found(file);
  }
  return check::result();
}
