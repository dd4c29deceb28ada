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

// Passed by reference, since by value GCC prints a note about the 32-bit Arm ABI.
using Lengths = std::initializer_list<std::uint64_t>;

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

  // Fails unless `type` is the stored type, and this CPU can read it where it lies.
  Result<const void*> data(DType type) const noexcept {
    if (file_ == nullptr) return Error::kNoSuchTensor;  // What a failed lookup leaves.
    if (dtype() != type) return Error::kWrongDType;
    if (!kLittleEndian && word_size(type) > 1) return Error::kBigEndianHost;
    const void* start = bytes().data();
    if ((reinterpret_cast<std::uintptr_t>(start) & (word_size(type) - 1)) != 0) {
      return Error::kMisaligned;
    }
    return start;
  }

  // The same, as an array of T.
  template <class T>
  Result<Span<const T>> values() const noexcept {
    const auto start = data(DTypeOf<T>::value);
    if (!start) return start.error();
    return Span<const T>(static_cast<const T*>(*start), bytes().size() / sizeof(T));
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

  // for (Tensor tensor : reader) gives them in that order.
  auto begin() const noexcept { return Cursor<Reader, &Reader::tensor>(*this, 0); }
  auto end() const noexcept { return decltype(begin())(*this, size()); }

  // Takes logarithmic time. Names are case-sensitive.
  Result<Tensor> find(std::string_view name) const noexcept { return search(name, 0, size()); }

  // Also fails unless the tensor has this dtype and shape.
  Result<Tensor> find(std::string_view name, DType dtype, const Lengths& shape) const noexcept {
    const Result<Tensor> found = find(name);
    if (!found) return found;
    const Error error = found->expect(dtype, {shape.begin(), shape.size()});
    return error == Error::kOk ? found : error;
  }

  // Finds, checks and borrows in one call: reader.values<float>("fc/kernel", {784, 10}).
  template <class T>
  Result<Span<const T>> values(std::string_view name, const Lengths& shape) const noexcept {
    const Result<Tensor> found = find(name, DTypeOf<T>::value, shape);
    if (!found) return found.error();
    return found->values<T>();
  }

  // Attachments are arrays that are not weights, such as scales or a graph.
  Result<Tensor> attachment(std::string_view name) const noexcept {
    return search(name, size(), index_.header().entry_count);
  }

  // Takes logarithmic time. A NUL follows the value.
  Result<std::string_view> metadata(std::string_view key) const noexcept {
    const std::size_t count = index_.header().metadata_count;
    const std::size_t at = bisect(key, 0, count, [&](std::size_t i) { return pair(i).key; });
    if (at == count) return Error::kNoSuchKey;
    return pair(at).value;
  }

  // Every key and value, in the order of the keys.
  auto metadata() const noexcept {
    using Iterator = Cursor<Reader, &Reader::pair>;
    return Range<Iterator>{{*this, 0}, {*this, index_.header().metadata_count}};
  }

  // The name of a class: that line of the metadata "labels". No NUL follows it.
  Result<std::string_view> label(std::size_t number) const noexcept {
    const auto labels = metadata("labels");
    if (!labels) return labels;
    for (std::string_view rest = *labels; !rest.empty(); --number) {
      const std::size_t end = rest.find('\n');
      std::string_view line(rest.data(), end == rest.npos ? rest.size() : end);
      rest.remove_prefix(end == rest.npos ? rest.size() : end + 1);
      if (!line.empty() && line.back() == '\r') line.remove_suffix(1);
      if (number == 0) return line;
    }
    return Error::kOutOfRange;
  }

  // What Check::kIndex leaves out: the tensors' checksums, the padding and the scales.
  [[nodiscard]] Error check_payload() const noexcept {
    std::size_t end = format::header::kSize;
    for (std::size_t i = 0; i < index_.header().entry_count; ++i) {
      const Tensor item = tensor(i);
      const auto start = static_cast<std::size_t>(item.entry_.offset);
      if (!format::is_zero(file_ + end, start - end)) return Error::kBadPadding;
      if (!item.checksum_matches()) return Error::kTensorChecksum;
      end = start + item.bytes().size();
    }
    for (std::size_t i = 0; i < size(); ++i) {
      const auto scales = tensor(i).scales()->bytes();  // Empty if there are none.
      if (!format::scales_are_usable(scales.data(), scales.size())) return Error::kBadScales;
    }
    return Error::kOk;
  }

 private:
  Tensor tensor(std::size_t number) const noexcept { return {file_, index_.data(), number}; }
  Metadata pair(std::size_t number) const noexcept { return index_.metadata(number); }

  // The position of `text` among ascending ones, or `end`.
  template <class TextAt>
  static std::size_t bisect(std::string_view text, std::size_t low, std::size_t end,
                            TextAt text_at) noexcept {
    for (std::size_t high = end; low < high;) {
      const std::size_t middle = low + (high - low) / 2;
      const int order = text_at(middle).compare(text);
      if (order == 0) return middle;
      if (order < 0) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return end;
  }

  Result<Tensor> search(std::string_view name, std::size_t low, std::size_t end) const noexcept {
    const auto name_at = [&](std::size_t i) { return index_.entry(index_.by_name(i)).name; };
    const std::size_t at = bisect(name, low, end, name_at);
    if (at == end) return Error::kNoSuchTensor;
    return tensor(index_.by_name(at));
  }

  const std::uint8_t* file_ = nullptr;
  format::Index index_;
};

}  // namespace binweights
