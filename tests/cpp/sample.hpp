// Builds a .bin field by field, from the specification and without the host's writer.
#pragma once

#include <algorithm>
#include <binweights/reader.hpp>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "repair.hpp"

namespace sample {

using Bytes = std::vector<std::uint8_t>;

struct Array {
  std::string name;
  binweights::DType dtype;
  std::vector<std::uint64_t> shape;
  Bytes data;
  std::uint32_t scales = 0xFFFFFFFF;
};

struct File {
  std::vector<Array> tensors;
  std::vector<Array> attachments = {};
  std::vector<std::pair<std::string, std::string>> metadata = {};
  std::uint32_t alignment = 16;
};

template <class T>
void append(Bytes& bytes, std::uint64_t value) {
  for (std::size_t i = 0; i < sizeof(T); ++i) {
    bytes.push_back(static_cast<std::uint8_t>(value >> 8 * i));
  }
}

inline void append_text(Bytes& bytes, const std::string& text) {
  bytes.insert(bytes.end(), text.c_str(), text.c_str() + text.size() + 1);
}

inline Bytes of_floats(const std::vector<float>& values) {
  Bytes bytes;
  for (const float value : values) append<float>(bytes, __builtin_bit_cast(std::uint32_t, value));
  return bytes;
}

inline Bytes build(const File& file) {
  using std::uint16_t, std::uint32_t, std::uint64_t, std::uint8_t;
  std::vector<Array> arrays = file.tensors;
  arrays.insert(arrays.end(), file.attachments.begin(), file.attachments.end());
  const std::size_t pool_start = 36 * arrays.size() + 12 * file.metadata.size();
  Bytes bytes(64);
  Bytes index;
  Bytes pool;
  for (const Array& array : arrays) {
    const std::size_t word = binweights::word_size(array.dtype);
    while (bytes.size() % file.alignment != 0 || bytes.size() % word != 0) bytes.push_back(0);
    append<uint64_t>(index, bytes.size());
    append<uint64_t>(index, array.data.size());
    append<uint32_t>(index, 0);
    append<uint32_t>(index, pool_start + pool.size());
    append<uint32_t>(index, array.scales);
    append<uint16_t>(index, array.name.size());
    append<uint8_t>(index, static_cast<uint64_t>(array.dtype));
    append<uint8_t>(index, array.shape.size());
    for (const uint64_t length : array.shape) append<uint64_t>(pool, length);
    append_text(pool, array.name);
    bytes.insert(bytes.end(), array.data.begin(), array.data.end());
  }
  std::vector<std::size_t> order(arrays.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    const std::size_t count = file.tensors.size();
    return (a < count) != (b < count) ? a < b : arrays[a].name < arrays[b].name;
  });
  for (const std::size_t number : order) append<uint32_t>(index, number);
  for (const auto& [key, value] : file.metadata) {
    for (const std::size_t field : {pool_start + pool.size(), key.size(), value.size()}) {
      append<uint32_t>(index, field);
    }
    append_text(pool, key);
    append_text(pool, value);
  }

  Bytes header = {0x89, 0x7F, 'B', 'I', 'N', 'W', '\r', '\n', 1, 0, 0, 0, 0, 0, 0, 0};
  append<uint64_t>(header, bytes.size() + index.size() + pool.size());
  append<uint64_t>(header, bytes.size());
  append<uint32_t>(header, file.alignment);
  append<uint32_t>(header, file.tensors.size());
  append<uint32_t>(header, file.attachments.size());
  append<uint32_t>(header, file.metadata.size());
  append<uint64_t>(header, 0x0123456789ABCDEF);
  std::copy(header.begin(), header.end(), bytes.begin());
  bytes.insert(bytes.end(), index.begin(), index.end());
  bytes.insert(bytes.end(), pool.begin(), pool.end());
  repair_checksums(bytes.data(), bytes.size());
  return {bytes.begin(), bytes.end()};  // Without spare capacity, so that ASan sees an overrun.
}

// One of everything that the index can hold.
inline File typical() {
  using binweights::DType;
  return {{{"w", DType::kInt8, {2, 3}, {1, 2, 3, 0xFF, 0xFE, 0xFD}, 4},
           {"bias", DType::kFloat32, {2}, of_floats({1.5F, -2.0F})},
           {"empty", DType::kFloat16, {0, 3}, {}},
           {"count", DType::kInt16, {}, {0x34, 0x12}, 5}},
          {{"w", DType::kFloat32, {1, 3}, of_floats({0.5F, 2.0F, 4.0F})},
           {"count", DType::kFloat32, {}, of_floats({0.25F})}},
          {{"author", ""}, {"labels", "cat\r\n\ndog\n"}}};
}

}  // namespace sample
