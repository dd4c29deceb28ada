// Reads a .bin in place. Never allocates, throws or does I/O.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "format.hpp"

namespace binweights {

using format::Metadata;
using format::Shape;

// In an expected shape, stands for an axis of any length.
inline constexpr std::uint64_t kAnyLength = ~std::uint64_t{0};

// One tensor, row-major and little-endian. It borrows the file's bytes, not the Reader.
class Tensor {
 public:
  Tensor() noexcept = default;

  // A NUL follows the name, so data() is a C string.
  std::string_view name() const noexcept { return entry_.name; }
  DType dtype() const noexcept { return entry_.dtype; }
  Shape shape() const noexcept { return entry_.shape; }

  Span<const std::uint8_t> bytes() const noexcept {
    return {file_ + static_cast<std::size_t>(entry_.offset),
            static_cast<std::size_t>(entry_.nbytes)};
  }

  // Gives kOk, kWrongDType or kWrongShape.
  [[nodiscard]] Error expect(DType type, Span<const std::uint64_t> lengths) const noexcept {
    if (dtype() != type) return Error::kWrongDType;
    if (shape().size() != lengths.size()) return Error::kWrongShape;
    for (std::size_t axis = 0; axis < lengths.size(); ++axis) {
      if (lengths[axis] != kAnyLength && lengths[axis] != shape()[axis]) return Error::kWrongShape;
    }
    return Error::kOk;
  }

  // A quantised int8 or int16 tensor stands for values * scales. The scales are float32, of the
  // same rank, and each of their axes has the tensor's length or 1.
  bool has_scales() const noexcept { return entry_.scales != format::kNoScales; }
  Result<Tensor> scales() const noexcept {
    if (!has_scales()) return Error::kNoScales;
    return Tensor(file_, index_, entry_.scales);
  }

  // Fails unless T is the stored type, and this CPU can read it where it lies.
  template <class T>
  Result<Span<const T>> values() const noexcept {
    if (dtype() != DTypeOf<T>::value) return Error::kWrongDType;
    if (!kLittleEndian && sizeof(T) > 1) return Error::kBigEndianHost;
    const void* data = bytes().data();
    if (reinterpret_cast<std::uintptr_t>(data) % alignof(T) != 0) return Error::kMisaligned;
    return Span<const T>(static_cast<const T*>(data), bytes().size() / sizeof(T));
  }

  // Checks this tensor alone, for files opened with Check::kIndex.
  [[nodiscard]] bool checksum_matches() const noexcept {
    return crc32c(bytes().data(), bytes().size()) == entry_.crc;
  }

 private:
  friend class Reader;

  Tensor(const std::uint8_t* file, const std::uint8_t* index, std::size_t number) noexcept
      : entry_(format::Entry::at(index, number)), file_(file), index_(index) {}

  format::Entry entry_;
  const std::uint8_t* file_ = nullptr;
  const std::uint8_t* index_ = nullptr;
};

enum class Check : std::uint8_t {
  kEverything,
  kIndex,  // Reads none of the payload, so a mapped file pages in no weights.
};

// Borrows `data`, which must outlive the Reader and every Tensor that it hands out.
// Immutable once open, so threads may share it.
class Reader {
 public:
  // `size` is the file's exact size. `data` must be aligned to 8 bytes, as from malloc, or to the
  // file's alignment if that is less; tensors are only as well aligned as `data` is.
  static Result<Reader> open(const void* data, std::size_t size,
                             Check check = Check::kEverything) noexcept {
    const auto* file = static_cast<const std::uint8_t*>(data);
    const auto header = format::Header::parse(file, size);
    if (!header) return header.error();
    if ((reinterpret_cast<std::uintptr_t>(data) & (header->alignment - 1) & 7U) != 0) {
      return Error::kMisaligned;
    }
    const auto index =
        format::Index::parse(*header, file + static_cast<std::size_t>(header->index_offset));
    if (!index) return index.error();
    Reader reader;
    reader.file_ = file;
    reader.index_ = *index;
    const Error error = check == Check::kEverything ? reader.check_payload() : Error::kOk;
    if (error != Error::kOk) return error;
    return reader;
  }

  // The number of tensors.
  std::size_t size() const noexcept { return index_.header().tensor_count; }

  // The content hash that the manifest repeats.
  std::uint64_t id() const noexcept { return index_.header().id; }

  // Tensors are numbered in the order in which they were written.
  Result<Tensor> at(std::size_t number) const noexcept {
    if (number >= size()) return Error::kNoSuchTensor;
    return tensor(number);
  }

  // Takes logarithmic time. Names are case-sensitive.
  Result<Tensor> find(std::string_view name) const noexcept { return search(name, 0, size()); }

  // Also fails unless the tensor has this dtype and shape.
  Result<Tensor> find(std::string_view name, DType dtype,
                      std::initializer_list<std::uint64_t> shape) const noexcept {
    const Result<Tensor> found = find(name);
    if (!found) return found;
    const Error error = found->expect(dtype, {shape.begin(), shape.size()});
    return error == Error::kOk ? found : error;
  }

  // Finds, checks and borrows in one call: reader.values<float>("fc/kernel", {784, 10}).
  template <class T>
  Result<Span<const T>> values(std::string_view name,
                               std::initializer_list<std::uint64_t> shape) const noexcept {
    const Result<Tensor> found = find(name, DTypeOf<T>::value, shape);
    if (!found) return found.error();
    return found->values<T>();
  }

  // Attachments are arrays that are not weights, such as scales or a graph.
  Result<Tensor> attachment(std::string_view name) const noexcept {
    return search(name, size(), index_.header().entry_count);
  }

  Result<std::string_view> metadata(std::string_view key) const noexcept {
    for (std::size_t i = 0; i < index_.header().metadata_count; ++i) {
      const Metadata item = index_.metadata(i);
      if (item.key == key) return item.value;
    }
    return Error::kNoSuchKey;
  }

 private:
  Tensor tensor(std::size_t number) const noexcept { return {file_, index_.data(), number}; }

  Result<Tensor> search(std::string_view name, std::size_t low, std::size_t high) const noexcept {
    while (low < high) {
      const std::size_t middle = low + (high - low) / 2;
      const Tensor candidate = tensor(index_.by_name(middle));
      const int order = candidate.name().compare(name);
      if (order == 0) return candidate;
      if (order < 0) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return Error::kNoSuchTensor;
  }

  Error check_payload() const noexcept {
    const std::uint8_t* end = file_ + format::header::kSize;
    for (std::size_t i = 0; i < index_.header().entry_count; ++i) {
      const Tensor item = tensor(i);
      const auto padding = static_cast<std::size_t>(item.bytes().data() - end);
      if (!format::is_zero(end, padding)) return Error::kBadPadding;
      if (!item.checksum_matches()) return Error::kTensorChecksum;
      end = item.bytes().end();
    }
    for (std::size_t i = 0; i < size(); ++i) {
      const auto scales = tensor(i).scales()->bytes();  // Empty if there are none.
      if (!format::scales_are_usable(scales.data(), scales.size())) return Error::kBadScales;
    }
    return Error::kOk;
  }

  const std::uint8_t* file_ = nullptr;
  format::Index index_;
};

}  // namespace binweights
