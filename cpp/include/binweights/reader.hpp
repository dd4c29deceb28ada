// Reads a .bin in place. Never allocates, throws or does I/O.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "format.hpp"

namespace binweights {

using format::Metadata;
using format::Shape;

// One tensor, row-major and little-endian. It borrows the file's bytes, not the Reader.
class Tensor {
 public:
  Tensor() noexcept = default;
  Tensor(const format::Entry& entry, const std::uint8_t* file) noexcept
      : entry_(entry), data_(file + static_cast<std::size_t>(entry.offset)) {}

  // A NUL follows the name, so data() is a C string.
  std::string_view name() const noexcept { return entry_.name; }
  DType dtype() const noexcept { return entry_.dtype; }
  Shape shape() const noexcept { return entry_.shape; }

  Span<const std::uint8_t> bytes() const noexcept {
    return {data_, static_cast<std::size_t>(entry_.nbytes)};
  }

  // Fails unless T is the stored type, and this CPU can read it where it lies.
  template <class T>
  Result<Span<const T>> values() const noexcept {
    if (dtype() != DTypeOf<T>::value) return Error::kWrongDType;
    if (!kLittleEndian && sizeof(T) > 1) return Error::kBigEndianHost;
    if (reinterpret_cast<std::uintptr_t>(data_) % alignof(T) != 0) return Error::kMisaligned;
    const void* data = data_;
    return Span<const T>(static_cast<const T*>(data), bytes().size() / sizeof(T));
  }

  // Checks this tensor alone, for files opened with Check::kIndex.
  [[nodiscard]] bool checksum_matches() const noexcept {
    return crc32c(data_, bytes().size()) == entry_.crc;
  }

 private:
  format::Entry entry_;
  const std::uint8_t* data_ = nullptr;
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
    return Tensor(index_.entry(number), file_);
  }

  // Takes logarithmic time. Names are case-sensitive.
  Result<Tensor> find(std::string_view name) const noexcept { return search(name, 0, size()); }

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
  Result<Tensor> search(std::string_view name, std::size_t low, std::size_t high) const noexcept {
    while (low < high) {
      const std::size_t middle = low + (high - low) / 2;
      const format::Entry entry = index_.entry(index_.by_name(middle));
      const int order = entry.name.compare(name);
      if (order == 0) return Tensor(entry, file_);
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
      const Tensor tensor(index_.entry(i), file_);
      const auto padding = static_cast<std::size_t>(tensor.bytes().data() - end);
      if (!format::is_zero(end, padding)) return Error::kBadPadding;
      if (!tensor.checksum_matches()) return Error::kTensorChecksum;
      end = tensor.bytes().end();
    }
    for (std::size_t i = 0; i < size(); ++i) {
      const std::uint32_t number = index_.entry(i).scales;
      if (number == format::kNoScales) continue;
      const auto scales = Tensor(index_.entry(number), file_).bytes();
      if (!format::scales_are_usable(scales.data(), scales.size())) return Error::kBadScales;
    }
    return Error::kOk;
  }

  const std::uint8_t* file_ = nullptr;
  format::Index index_;
};

}  // namespace binweights
