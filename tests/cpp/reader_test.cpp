#include <binweights/mapped_file.hpp>
#include <binweights/reader.hpp>
#include <cstdlib>
#include <cstring>
#include <new>
#include <set>

#include "check.hpp"
#include "sample.hpp"

namespace {

using namespace binweights;
using sample::Bytes;
using sample::File;
namespace entry = format::entry;
namespace header = format::header;
namespace metadata = format::metadata;

std::size_t allocations = 0;

Error verdict(const Bytes& bytes, Check check = Check::kEverything) {
  return Reader::open(bytes.data(), bytes.size(), check).error();
}

// The verdict on the typical file, built after `edit` has changed its description.
template <class Edit>
Error built(Edit edit) {
  File file = sample::typical();
  edit(file);
  return verdict(sample::build(file));
}

Error alone(const sample::Array& tensor) { return verdict(sample::build({{tensor}})); }

Error named(const std::string& name) { return alone({name, DType::kUInt8, {}, {7}}); }

Error with_metadata(const decltype(File::metadata)& pairs) {
  return verdict(sample::build({{}, {}, pairs}));
}

// The verdict on the typical file with one field overwritten, and its checksums repaired.
template <class Field>
Error patched(std::size_t offset, std::uint64_t value) {
  Bytes bytes = sample::build(sample::typical());
  store_le(&bytes[offset], static_cast<Field>(value));
  repair_checksums(bytes.data(), bytes.size());
  return verdict(bytes);
}

using U8 = std::uint8_t;
using U16 = std::uint16_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;

// Where things lie in the typical file.
constexpr std::size_t kIndex = 132;
constexpr std::size_t kOrder = kIndex + 6 * 32;
constexpr std::size_t kMetadata = kOrder + 6 * 4;
constexpr std::size_t kPool = kMetadata + 2 * 12;

void each_check_of_the_header_refuses() {
  const std::size_t size = sample::build(sample::typical()).size();
  CHECK(patched<U64>(header::kIndexOffset, kIndex) == Error::kOk);
  CHECK(patched<U8>(header::kMagic + 6, '\n') == Error::kNotBinweights);
  CHECK(patched<U32>(header::kVersion, 2) == Error::kUnsupportedVersion);
  CHECK(patched<U32>(header::kFlags, 1) == Error::kUnsupportedVersion);
  CHECK(patched<U64>(header::kFileSize, size + 1) == Error::kTruncated);
  CHECK(patched<U64>(header::kFileSize, size + (U64{1} << 32)) == Error::kTruncated);
  CHECK(patched<U64>(header::kFileSize, size - 1) == Error::kTrailingBytes);
  for (const U32 alignment : {0U, 24U, 1U << 22}) {
    CHECK(patched<U32>(header::kAlignment, alignment) == Error::kBadHeader);
  }
  for (const auto field :
       {header::kTensorCount, header::kAttachmentCount, header::kMetadataCount}) {
    CHECK(patched<U32>(field, 100) == Error::kBadHeader);
    CHECK(patched<U32>(field, 0xFFFFFFFF) == Error::kBadHeader);  // The sum of two would wrap.
  }
  for (const U64 offset : {U64{63}, U64{size} + 1, kIndex + (U64{1} << 32), ~U64{0}}) {
    CHECK(patched<U64>(header::kIndexOffset, offset) == Error::kBadHeader);
  }

  // The cap on the index needs no file that large.
  Bytes head = sample::build({});
  for (const U64 index_size : {U64{1} << 30, (U64{1} << 30) + 1}) {
    store_le(&head[header::kFileSize], 64 + index_size);
    repair_checksums(head.data(), head.size());
    CHECK(!format::Header::parse(head.data(), 64 + index_size) == (index_size > 1U << 30));
  }
}

void each_check_of_an_entry_refuses() {
  CHECK(patched<U8>(kIndex + entry::kDType, 28) == Error::kBadDType);
  CHECK(alone({"a", DType::kUInt8, std::vector<U64>(32, 1), {7}}) == Error::kOk);
  CHECK(alone({"a", DType::kUInt8, std::vector<U64>(33, 1), {7}}) == Error::kBadShape);
  CHECK(patched<U32>(kIndex + entry::kPool, 0) == Error::kBadLayout);
  CHECK(patched<U8>(kIndex + 5 * 32 + entry::kRank, 32) == Error::kBadLayout);  // Past the pool.
  CHECK(patched<U16>(kIndex + entry::kNameSize, 4000) == Error::kBadName);
  CHECK(patched<U8>(kPool + 17, 'x') == Error::kBadName);  // The NUL after "w".

  CHECK(alone({"a", DType::kUInt8, {2}, {7}}) == Error::kBadShape);
  CHECK(alone({"a", DType::kUInt8, {U64{1} << 32, U64{1} << 32}, {}}) == Error::kBadShape);
  CHECK(alone({"a", DType::kUInt8, {0, U64{1} << 56}, {}}) == Error::kOk);
  CHECK(alone({"a", DType::kUInt8, {0, (U64{1} << 56) + 1}, {}}) == Error::kBadShape);
  CHECK(alone({"a", DType::kQ8_0, {1, 32}, Bytes(34)}) == Error::kOk);
  CHECK(alone({"a", DType::kQ8_0, {2, 16}, Bytes(34)}) == Error::kBadShape);
  CHECK(alone({"a", DType::kQ4_0, {}, {}}) == Error::kBadShape);

  for (const U64 offset : {U64{64}, U64{72}, U64{96}, 80 + (U64{1} << 32)}) {
    CHECK(patched<U64>(kIndex + 32 + entry::kOffset, offset) == Error::kBadLayout);
  }
  // The last tensor starts after the index does, runs into it, or stops short of it.
  for (const auto& [offset, length] : {std::pair(128U, 1U), {64U, 2U}, {64U, 0U}}) {
    Bytes bytes = sample::build({{{"a", DType::kUInt8, {1}, {7}}}});
    store_le(&bytes[header::kAlignment], U32{offset});
    store_le(&bytes[65 + entry::kOffset], U64{offset});
    store_le(&bytes[65 + entry::kBytes], U64{length});
    store_le(&bytes[65 + 36], U64{length});
    repair_checksums(bytes.data(), bytes.size());
    CHECK(verdict(bytes) == Error::kBadLayout);
  }
  CHECK(patched<U8>(70, 1) == Error::kBadPadding);
}

// Sixteen tensors start past the index, and end at it only because their sizes wrap around.
void offsets_cannot_wrap() {
  File file;
  for (char name = 'a'; name < 'a' + 16; ++name) {
    const U64 length = (U64{1} << 56) - (name == 'a' + 15 ? 4 : 0);
    file.tensors.push_back({{name}, DType::kComplex128, {length}, {}});
  }
  Bytes bytes = sample::build(file);
  store_le(&bytes[header::kAlignment], U32{128});
  for (std::size_t i = 0; i < 16; ++i) {
    store_le(&bytes[64 + 32 * i + entry::kOffset], 128 + (U64{i} << 60));
    store_le(&bytes[64 + 32 * i + entry::kBytes], 16 * file.tensors[i].shape[0]);
  }
  repair_checksums(bytes.data(), bytes.size());
  CHECK(verdict(bytes, Check::kIndex) == Error::kBadLayout);
}

void names_are_bounded_utf8() {
  for (const char* good : {"\x7F", "\xC2\x80", "\xE0\xA0\x80", "\xED\x9F\xBF", "\xEE\x80\x80",
                           "\xF0\x90\x80\x80", "\xF4\x8F\xBF\xBF"}) {
    CHECK(named(good) == Error::kOk);
  }
  for (const char* bad :
       {"", "\x80", "\xC1\xBF", "\xC3", "\xC3(", "\xE0\x9F\xBF", "\xE4\xB8", "\xED\xA0\x80",
        "\xED\xBF\xBF", "\xF0\x8F\xBF\xBF", "\xF4\x90\x80\x80", "\xF8\x90\x80\x80"}) {
    CHECK(named(bad) == Error::kBadName);
  }
  CHECK(named({"a\0b", 3}) == Error::kBadName);
  CHECK(named(std::string(4096, 'a')) == Error::kOk);
  CHECK(named(std::string(4097, 'a')) == Error::kBadName);
}

void each_check_of_the_order_refuses() {
  CHECK(built([](File& f) { f.tensors[1].name = "w"; }) == Error::kBadName);
  CHECK(built([](File& f) { f.attachments[1].name = "w"; }) == Error::kBadName);
  CHECK(patched<U32>(kOrder, 0) == Error::kBadName);
  CHECK(patched<U32>(kOrder, 5) == Error::kBadLayout);       // An attachment among the tensors.
  CHECK(patched<U32>(kOrder + 16, 1) == Error::kBadLayout);  // And the reverse.
  CHECK(patched<U32>(kOrder + 16, 6) == Error::kBadLayout);
}

void each_check_of_metadata_refuses() {
  CHECK(patched<U32>(kMetadata + metadata::kPool, 0) == Error::kBadLayout);
  CHECK(patched<U32>(kMetadata + metadata::kKeySize, 4000) == Error::kBadName);
  CHECK(patched<U32>(kMetadata + metadata::kValueSize, 0xFFFFFFFF) == Error::kBadName);
  CHECK(with_metadata({{std::string(4096, 'k'), std::string(9000, 'v')}}) == Error::kOk);
  CHECK(with_metadata({{std::string(4097, 'k'), ""}}) == Error::kBadName);
  CHECK(with_metadata({{"", "v"}}) == Error::kBadName);
  CHECK(with_metadata({{"\xFF", "v"}}) == Error::kBadName);
  CHECK(with_metadata({{"k", "\xFF"}}) == Error::kBadName);
  CHECK(with_metadata({{"k", "1"}, {"k", "2"}}) == Error::kBadName);
  CHECK(with_metadata({{"b", "1"}, {"a", "2"}}) == Error::kBadName);

  Bytes slack = sample::build(sample::typical());
  slack.push_back(0);
  store_le(&slack[header::kFileSize], U64{slack.size()});
  repair_checksums(slack.data(), slack.size());
  CHECK(verdict(slack) == Error::kBadLayout);
}

void each_check_of_scales_refuses() {
  CHECK(built([](File& f) { f.tensors[0].dtype = DType::kUInt8; }) == Error::kBadScales);
  for (const U32 number : {6U, 0xFFFFFFFEU}) {
    CHECK(built([&](File& f) { f.tensors[3].scales = number; }) == Error::kBadScales);
  }
  CHECK(built([](File& f) { f.attachments[0].dtype = DType::kInt32; }) == Error::kBadScales);
  CHECK(built([](File& f) { f.attachments[0].shape = {1, 3, 1}; }) == Error::kBadScales);
  CHECK(built([](File& f) { f.attachments[0].shape = {3, 1}; }) == Error::kBadScales);

  const sample::Array scales = {"s", DType::kFloat32, {}, sample::of_floats({1})};
  const auto scaled = [](const char* name, U32 number) {
    return sample::Array{name, DType::kInt8, {}, {7}, number};
  };
  CHECK(verdict(sample::build({{scaled("a", 1)}, {scales}})) == Error::kOk);
  CHECK(verdict(sample::build({{scaled("a", 1), scales}})) == Error::kBadScales);
  CHECK(verdict(sample::build({{}, {scaled("a", 1), scales}})) == Error::kBadScales);
  CHECK(verdict(sample::build({{scaled("a", 2), scaled("b", 2)}, {scales}})) == Error::kBadScales);
  for (const U32 bits : {0U, 0x80000000U, 0xBF800000U, 0x7F800000U, 0x7FC00000U}) {
    CHECK(patched<U32>(120, bits) == Error::kBadScales);
  }
  for (const U32 bits : {1U, 0x7F7FFFFFU}) CHECK(patched<U32>(120, bits) == Error::kOk);
}

void all_damage_is_refused(Bytes bytes) {
  const auto index = static_cast<std::size_t>(load_u64(&bytes[header::kIndexOffset]));
  CHECK(verdict(bytes) == Error::kOk);
  for (std::size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    const std::size_t at = bit / 8;
    const auto flip = [&] { bytes[at] = static_cast<U8>(bytes[at] ^ 1U << bit % 8); };
    flip();
    const Error error = verdict(bytes);
    if (at < 64 || at >= index) {
      CHECK(error == (at < 8    ? Error::kNotBinweights
                      : at < 64 ? Error::kHeaderChecksum
                                : Error::kIndexChecksum));
      CHECK(verdict(bytes, Check::kIndex) == error);
    } else {
      CHECK(error == Error::kTensorChecksum || error == Error::kBadPadding);
      CHECK(Reader::open(bytes.data(), bytes.size(), Check::kIndex)->check_payload() == error);
    }
    flip();
  }
  for (auto end = bytes.begin(); end != bytes.end(); ++end) {
    CHECK(verdict({bytes.begin(), end}) == Error::kTruncated);
  }
  bytes.push_back(0);
  CHECK(verdict(bytes) == Error::kTrailingBytes);
}

void a_misaligned_buffer_is_refused() {
  for (const U32 alignment : {1U, 64U}) {
    File file = sample::typical();
    file.alignment = alignment;
    const Bytes bytes = sample::build(file);
    for (std::size_t shift = 0; shift <= 8; ++shift) {
      Bytes moved(shift);
      moved.insert(moved.end(), bytes.begin(), bytes.end());
      const auto reader = Reader::open(&moved[shift], bytes.size());
      const Error error = reader ? reader->values<float>("bias", {2}).error() : reader.error();
      const bool aligned = shift % (alignment == 1 ? 4 : 8) == 0;
      CHECK((error == Error::kOk) == (aligned && kLittleEndian));
      CHECK(aligned || error == Error::kMisaligned || (reader && !kLittleEndian));
    }
  }
}

void lookups_answer_without_allocating() {
  const Bytes bytes = sample::build(sample::typical());
  const std::size_t before = std::exchange(allocations, 0);
  const Reader reader = *Reader::open(bytes.data(), bytes.size());
  CHECK(reader.size() == 4 && reader.id() == 0x0123456789ABCDEF);
  const std::string_view names[] = {"w", "bias", "empty", "count"};
  std::size_t number = 0;
  for (const Tensor tensor : reader) {
    CHECK(tensor.name() == names[number] && reader.at(number)->name() == names[number]);
    CHECK(reader.find(names[number++])->bytes().data() == tensor.bytes().data());
  }
  CHECK(number == 4 && reader.at(4).error() == Error::kNoSuchTensor);
  for (const char* absent : {"", "W", "bia", "bias2", "zzz"}) {
    CHECK(reader.find(absent).error() == Error::kNoSuchTensor);
    CHECK(reader.find(absent)->values<U8>().error() == Error::kNoSuchTensor);
  }

  CHECK(reader.find("w", DType::kInt8, {2, 3}) && reader.find("w", DType::kInt8, {kAnyLength, 3}));
  CHECK(reader.find("count", DType::kInt16, {}) && reader.find("empty", DType::kFloat16, {0, 3}));
  CHECK(reader.find("x", DType::kInt8, {2, 3}).error() == Error::kNoSuchTensor);
  CHECK(reader.find("w", DType::kUInt8, {2, 3}).error() == Error::kWrongDType);
  CHECK(reader.find("w", DType::kInt8, {3, 2}).error() == Error::kWrongShape);
  CHECK(reader.find("w", DType::kInt8, {2}).error() == Error::kWrongShape);
  CHECK(reader.find("w", DType::kInt8, {2, 3, 1}).error() == Error::kWrongShape);
  const Shape shape = reader.find("w")->shape();
  CHECK(std::accumulate(shape.begin(), shape.end(), U64{0}) == 5 && shape.element_count() == 6);

  CHECK((*reader.values<std::int8_t>("w", {2, 3}))[5] == -3);  // Bytes have no byte order.
  CHECK(reader.find("bias")->values<std::int32_t>().error() == Error::kWrongDType);
  const auto bias = reader.values<float>("bias", {2});
  if (kLittleEndian) {
    CHECK(bias->size() == 2 && (*bias)[0] == 1.5F && (*bias)[1] == -2.0F);
  } else {
    CHECK(bias.error() == Error::kBigEndianHost && bias->empty());
  }
  CHECK(reader.find("w")->scales()->bytes().data() == reader.attachment("w")->bytes().data());
  CHECK(reader.find("w")->scales()->shape()[1] == 3);
  CHECK(reader.find("bias")->scales().error() == Error::kNoScales);
  CHECK(reader.attachment("bias").error() == Error::kNoSuchTensor);

  CHECK(reader.metadata("author") && reader.metadata("author")->empty());
  CHECK(reader.metadata("b").error() == Error::kNoSuchKey);
  number = 0;
  for (const auto [key, value] : reader.metadata()) number += key.size() + value.size();
  CHECK(number == 6 + 6 + 10);
  CHECK(*reader.label(0) == "cat" && reader.label(1) && *reader.label(2) == "dog");
  CHECK(reader.label(3).error() == Error::kOutOfRange);
  CHECK(before > 0 && allocations == 0);
}

void a_reader_that_failed_to_open_is_empty() {
  const auto reader = Reader::open(nullptr, 0);
  CHECK(reader.error() == Error::kTruncated && reader->begin() == reader->end());
  CHECK(!reader->find("w") && reader->label(0).error() == Error::kNoSuchKey);
}

void every_name_of_many_is_found() {
  File file;
  for (int i = 0; i < 300; ++i) {
    const std::string name = (i % 3 == 0 ? "\xC3\xA9" : "layer") + std::to_string(i);
    file.tensors.push_back({name, DType::kUInt8, {}, {7}});
    file.metadata.emplace_back(name, name + "!");
  }
  std::sort(file.metadata.begin(), file.metadata.end());
  const Bytes bytes = sample::build(file);
  const auto reader = Reader::open(bytes.data(), bytes.size());
  for (const sample::Array& tensor : file.tensors) {
    CHECK(reader->find(tensor.name)->name() == tensor.name && !reader->find(tensor.name + " "));
    CHECK(*reader->metadata(tensor.name) == tensor.name + "!");
  }
}

void the_first_version_stays_readable() {
  CHECK(MappedFile::open(FIXTURES "/absent.bin").error() == Error::kCannotOpen);
  CHECK(MappedFile::open(FIXTURES).error() == Error::kCannotOpen);
  const auto file = MappedFile::open(FIXTURES "/v1.bin");
  const auto reader = Reader::open(file->data(), file->size());
  if (!CHECK(reader)) return;
  CHECK(reader->id() == 0xE276E4D67D031678 && *reader->label(1) == "dog");
  CHECK(reader->find("conv1/kernel", DType::kFloat32, {3, 3, 1, 8}));
  std::set<DType> dtypes;
  for (const Tensor tensor : *reader) dtypes.insert(tensor.dtype());
  CHECK(dtypes.size() == 28);
  const auto* start = static_cast<const U8*>(file->data());
  all_damage_is_refused({start, start + file->size()});
}

}  // namespace

// Not inlined, or GCC takes the pair for a mismatch of new and free.
[[gnu::noinline]] void* operator new(std::size_t size) {
  ++allocations;
  return std::malloc(size);
}
[[gnu::noinline]] void operator delete(void* p) noexcept { std::free(p); }
[[gnu::noinline]] void operator delete(void* p, std::size_t /*size*/) noexcept { std::free(p); }

int main() {
  each_check_of_the_header_refuses();
  each_check_of_an_entry_refuses();
  offsets_cannot_wrap();
  names_are_bounded_utf8();
  each_check_of_the_order_refuses();
  each_check_of_metadata_refuses();
  each_check_of_scales_refuses();
  all_damage_is_refused(sample::build(sample::typical()));
  a_misaligned_buffer_is_refused();
  lookups_answer_without_allocating();
  a_reader_that_failed_to_open_is_empty();
  every_name_of_many_is_found();
  the_first_version_stays_readable();
  return check::result();
}
