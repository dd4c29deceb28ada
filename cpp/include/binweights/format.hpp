// The .bin format, version 1, and the validation of its header and index. See docs/format.md.
//
//   header | tensors, then attachments, each aligned | index
//   index = entries | entry numbers in name order | metadata records | pool of shapes and texts
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "bytes.hpp"
#include "crc32c.hpp"
#include "dtype.hpp"
#include "result.hpp"

namespace binweights::format {

inline constexpr std::uint64_t kMagic = 0x0A0D574E49427F89;  // 89 7F "BINW" 0D 0A
inline constexpr std::uint32_t kVersion = 1;
inline constexpr std::uint32_t kNoScales = 0xFFFFFFFF;

inline constexpr std::size_t kMaxRank = 32;
inline constexpr std::size_t kMaxNameSize = 4096;
inline constexpr std::uint32_t kMaxAlignment = 1U << 21;
inline constexpr std::uint32_t kMaxCount = 1U << 24;  // Of tensors, attachments or metadata.
inline constexpr std::uint32_t kMaxIndexSize = 1U << 30;
inline constexpr std::uint64_t kMaxElements = std::uint64_t{1} << 56;

// Where each field lies within its record.
namespace header {
inline constexpr std::size_t kMagic = 0, kVersion = 8, kFlags = 12, kFileSize = 16,
                             kIndexOffset = 24, kAlignment = 32, kTensorCount = 36,
                             kAttachmentCount = 40, kMetadataCount = 44, kId = 48, kIndexCrc = 56,
                             kCrc = 60, kSize = 64;
}
namespace entry {
inline constexpr std::size_t kOffset = 0, kBytes = 8, kCrc = 16, kPool = 20, kScales = 24,
                             kNameSize = 28, kDType = 30, kRank = 31, kSize = 32;
}
namespace metadata {
inline constexpr std::size_t kPool = 0, kKeySize = 4, kValueSize = 8, kSize = 12;
}

// Where a tensor starts, given where the one before it ends.
constexpr std::uint64_t next_offset(std::uint64_t end, std::uint32_t alignment,
                                    DType dtype) noexcept {
  const std::uint64_t mask = (alignment - 1) | (word_size(dtype) - 1);
  return (end + mask) & ~mask;
}

// Whether `size` bytes of UTF-8 without a NUL are followed by a NUL.
inline bool is_text(const std::uint8_t* p, std::size_t size) noexcept {
  const std::uint8_t* const end = p + size;
  if (*end != 0) return false;
  while (p != end) {
    const std::uint32_t lead = *p++;
    if (lead - 1 < 0x7F) continue;
    if (lead < 0xC2 || lead > 0xF4) return false;
    const unsigned more = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
    std::uint32_t code = lead & (0x3FU >> more);
    for (unsigned i = 0; i < more; ++i, ++p) {
      if ((*p & 0xC0) != 0x80) return false;  // The final NUL stops a cut-off sequence here.
      code = code << 6 | (*p & 0x3FU);
    }
    const bool overlong = code >> (5 * more + 1) == 0;
    if (overlong || code > 0x10FFFF || code >> 11 == 0xD800 >> 11) return false;
  }
  return true;
}

struct Header {
  std::uint64_t file_size = 0;
  std::uint64_t index_offset = 0;
  std::uint64_t id = 0;
  std::uint32_t alignment = 0;
  std::uint32_t tensor_count = 0;
  std::uint32_t entry_count = 0;  // Tensors and attachments.
  std::uint32_t metadata_count = 0;
  std::uint32_t index_crc = 0;

  std::size_t index_size() const noexcept {
    return static_cast<std::size_t>(file_size - index_offset);
  }
  // These three count from the start of the index.
  std::size_t order_offset() const noexcept { return entry_count * entry::kSize; }
  std::size_t metadata_offset() const noexcept {
    return order_offset() + std::size_t{4} * entry_count;
  }
  std::size_t pool_offset() const noexcept {
    return metadata_offset() + metadata_count * metadata::kSize;
  }

  // `p` holds the first header::kSize bytes of a file of `size` bytes, or all of a shorter one.
  static Result<Header> parse(const std::uint8_t* p, std::uint64_t size) noexcept {
    if (size >= 8 && load_u64(p + header::kMagic) != kMagic) return Error::kNotBinweights;
    if (size < header::kSize) return Error::kTruncated;
    if (crc32c(p, header::kCrc) != load_u32(p + header::kCrc)) return Error::kHeaderChecksum;
    if (load_u32(p + header::kVersion) != kVersion || load_u32(p + header::kFlags) != 0) {
      return Error::kUnsupportedVersion;
    }
    const std::uint32_t attachment_count = load_u32(p + header::kAttachmentCount);
    Header h;
    h.file_size = load_u64(p + header::kFileSize);
    h.index_offset = load_u64(p + header::kIndexOffset);
    h.id = load_u64(p + header::kId);
    h.alignment = load_u32(p + header::kAlignment);
    h.tensor_count = load_u32(p + header::kTensorCount);
    h.entry_count = h.tensor_count + attachment_count;
    h.metadata_count = load_u32(p + header::kMetadataCount);
    h.index_crc = load_u32(p + header::kIndexCrc);
    if (size != h.file_size) return size < h.file_size ? Error::kTruncated : Error::kTrailingBytes;
    if (h.alignment - 1 >= kMaxAlignment || (h.alignment & (h.alignment - 1)) != 0 ||
        (h.tensor_count | attachment_count | h.metadata_count) >= kMaxCount ||
        h.index_offset < header::kSize || h.index_offset > size ||
        size - h.index_offset > kMaxIndexSize || h.pool_offset() > h.index_size()) {
      return Error::kBadHeader;
    }
    return h;
  }
};

// The lengths of a tensor's axes, outermost first. A scalar has none.
class Shape {
 public:
  constexpr Shape() noexcept = default;
  constexpr Shape(const std::uint8_t* dims, std::size_t rank) noexcept : dims_(dims), rank_(rank) {}

  constexpr std::size_t size() const noexcept { return rank_; }
  constexpr std::uint64_t operator[](std::size_t axis) const noexcept {
    return load_u64(dims_ + 8 * axis);
  }
  constexpr auto begin() const noexcept { return Cursor < Shape, &Shape::operator[]>(*this, 0); }
  constexpr auto end() const noexcept { return decltype(begin())(*this, rank_); }
  constexpr std::uint64_t element_count() const noexcept {
    std::uint64_t count = 1;
    for (std::size_t axis = 0; axis < rank_; ++axis) count *= (*this)[axis];
    return count;
  }

 private:
  const std::uint8_t* dims_ = nullptr;
  std::size_t rank_ = 0;
};

// What the index says about one tensor or attachment. A NUL follows the name.
struct Entry {
  std::uint64_t offset = 0;
  std::uint64_t nbytes = 0;
  std::string_view name = "";
  Shape shape;
  std::uint32_t crc = 0;
  std::uint32_t scales = kNoScales;  // An entry number.
  DType dtype = DType::kUInt8;

  // `index` is the start of a validated index, and has an entry of this number.
  static Entry at(const std::uint8_t* index, std::size_t number) noexcept {
    const std::uint8_t* p = index + number * entry::kSize;
    const std::uint8_t* dims = index + load_u32(p + entry::kPool);
    const std::size_t rank = p[entry::kRank];
    return {load_u64(p + entry::kOffset),
            load_u64(p + entry::kBytes),
            {reinterpret_cast<const char*>(dims + 8 * rank), load_u16(p + entry::kNameSize)},
            {dims, rank},
            load_u32(p + entry::kCrc),
            load_u32(p + entry::kScales),
            static_cast<DType>(p[entry::kDType])};
  }
};

// A NUL follows each.
struct Metadata {
  std::string_view key = "";
  std::string_view value = "";
};

// A validated index, used in place. It needs none of the payload.
class Index {
 public:
  // `p` holds the header's index_size() bytes, and must outlive the Index.
  static Result<Index> parse(const Header& header, const std::uint8_t* p) noexcept {
    if (crc32c(p, header.index_size()) != header.index_crc) return Error::kIndexChecksum;
    Index index;
    index.header_ = header;
    index.data_ = p;
    std::size_t pool = header.pool_offset();
    Error error = index.check_entries(pool);
    if (error == Error::kOk) error = index.check_metadata(pool);
    if (error == Error::kOk) error = index.check_references();
    if (error != Error::kOk) return error;
    return index;
  }

  const Header& header() const noexcept { return header_; }
  const std::uint8_t* data() const noexcept { return data_; }

  // Needs number < header().entry_count.
  Entry entry(std::size_t number) const noexcept { return Entry::at(data_, number); }

  // The number of the entry that is `position`th by name. Tensors precede attachments.
  std::size_t by_name(std::size_t position) const noexcept {
    return load_u32(data_ + header_.order_offset() + 4 * position);
  }

  // Needs number < header().metadata_count. Keys ascend.
  Metadata metadata(std::size_t number) const noexcept {
    const std::uint8_t* p = metadata_record(number);
    const std::size_t pool = load_u32(p + metadata::kPool);
    const std::size_t key_size = load_u32(p + metadata::kKeySize);
    return {text(pool, key_size), text(pool + key_size + 1, load_u32(p + metadata::kValueSize))};
  }

 private:
  const std::uint8_t* metadata_record(std::size_t number) const noexcept {
    return data_ + header_.metadata_offset() + number * metadata::kSize;
  }

  std::string_view text(std::size_t offset, std::size_t size) const noexcept {
    return {reinterpret_cast<const char*>(data_ + offset), size};
  }

  // Steps `pool` over one text and its NUL.
  bool take_text(std::size_t& pool, std::size_t size) const noexcept {
    if (size >= header_.index_size() - pool || !is_text(data_ + pool, size)) return false;
    pool += size + 1;
    return true;
  }

  static bool shape_fits(const Entry& e) noexcept {
    std::uint64_t bound = 1;  // Leaves out empty axes, which must not excuse absurd others.
    std::uint64_t last = 1;
    for (std::size_t axis = 0; axis < e.shape.size(); ++axis) {
      last = e.shape[axis];
      if (last == 0) continue;
#ifdef __GNUC__  // Spares small CPUs the code for a 64-bit division.
      if (__builtin_mul_overflow(bound, last, &bound) || bound > kMaxElements) return false;
#else
      if (last > kMaxElements / bound) return false;
      bound *= last;
#endif
    }
    if (is_block(e.dtype) && last % kBlockLength != 0) return false;
    return e.nbytes == bytes_for(e.dtype, e.shape.element_count());
  }

  Error check_entries(std::size_t& pool) const noexcept {
    std::uint64_t end = header::kSize;
    for (std::size_t i = 0; i < header_.entry_count; ++i) {
      const std::uint8_t* p = data_ + i * entry::kSize;
      const std::size_t rank = p[entry::kRank];
      const std::size_t name_size = load_u16(p + entry::kNameSize);
      if (p[entry::kDType] >= kDTypeCount) return Error::kBadDType;
      if (rank > kMaxRank) return Error::kBadShape;
      if (load_u32(p + entry::kPool) != pool || 8 * rank > header_.index_size() - pool) {
        return Error::kBadLayout;
      }
      pool += 8 * rank;
      if (name_size - 1 >= kMaxNameSize || !take_text(pool, name_size)) return Error::kBadName;
      const Entry e = entry(i);
      if (!shape_fits(e)) return Error::kBadShape;
      if (e.offset != next_offset(end, header_.alignment, e.dtype) ||
          e.offset > header_.index_offset || e.nbytes > header_.index_offset - e.offset) {
        return Error::kBadLayout;
      }
      end = e.offset + e.nbytes;
    }
    return end == header_.index_offset ? Error::kOk : Error::kBadLayout;
  }

  Error check_metadata(std::size_t& pool) const noexcept {
    std::string_view previous = "";
    for (std::size_t i = 0; i < header_.metadata_count; ++i) {
      const std::uint8_t* p = metadata_record(i);
      const std::size_t key_size = load_u32(p + metadata::kKeySize);
      if (load_u32(p + metadata::kPool) != pool) return Error::kBadLayout;
      if (key_size > kMaxNameSize || !take_text(pool, key_size) ||
          !take_text(pool, load_u32(p + metadata::kValueSize)) || metadata(i).key <= previous) {
        return Error::kBadName;
      }
      previous = metadata(i).key;
    }
    return pool == header_.index_size() ? Error::kOk : Error::kBadLayout;
  }

  bool scales_fit(const Entry& e) const noexcept {
    if (e.dtype != DType::kInt8 && e.dtype != DType::kInt16) return false;
    if (e.scales < header_.tensor_count || e.scales >= header_.entry_count) return false;
    const Entry scales = entry(e.scales);
    if (scales.dtype != DType::kFloat32 || scales.shape.size() != e.shape.size()) return false;
    for (std::size_t axis = 0; axis < e.shape.size(); ++axis) {
      if (scales.shape[axis] != 1 && scales.shape[axis] != e.shape[axis]) return false;
    }
    return true;
  }

  // Names that strictly ascend prove that the order lists each entry once.
  Error check_references() const noexcept {
    std::string_view previous = "";
    std::uint32_t next_scales = 0;  // Scales are never shared, so checking them takes one pass.
    for (std::size_t i = 0; i < header_.entry_count; ++i) {
      const std::size_t number = by_name(i);
      const bool is_tensor = i < header_.tensor_count;
      if (number >= header_.entry_count || (number < header_.tensor_count) != is_tensor) {
        return Error::kBadLayout;
      }
      if (i == header_.tensor_count) previous = "";
      const std::string_view name = entry(number).name;
      if (name <= previous) return Error::kBadName;
      previous = name;
      const Entry e = entry(i);
      if (e.scales == kNoScales) continue;
      if (!is_tensor || e.scales < next_scales || !scales_fit(e)) return Error::kBadScales;
      next_scales = e.scales + 1;
    }
    return Error::kOk;
  }

  Header header_;
  const std::uint8_t* data_ = nullptr;
};

inline bool is_zero(const std::uint8_t* p, std::size_t size) noexcept {
  for (; size != 0; --size) {
    if (*p++ != 0) return false;
  }
  return true;
}

// Whether every float32 in the bytes is finite and above zero.
inline bool scales_are_usable(const std::uint8_t* p, std::size_t size) noexcept {
  for (std::size_t i = 0; i < size; i += 4) {
    if (load_u32(p + i) - 1 >= 0x7F7FFFFF) return false;
  }
  return true;
}

}  // namespace binweights::format
