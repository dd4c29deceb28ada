#include "bin_writer.hpp"

#include <algorithm>
#include <utility>

#include "os.hpp"

namespace binweights::core {
namespace {

using Bytes = std::vector<std::uint8_t>;

template <class Field, class Value>
void put(Bytes& bytes, std::size_t offset, Value value) {
  store_le(bytes.data() + offset, static_cast<Field>(value));
}

void append_text(Bytes& bytes, std::string_view text) {
  bytes.insert(bytes.end(), text.begin(), text.end());
  bytes.push_back(0);
}

Bytes encode_header(const format::Header& header) {
  namespace field = format::header;
  Bytes bytes(field::kSize);
  put<std::uint64_t>(bytes, field::kMagic, format::kMagic);
  put<std::uint32_t>(bytes, field::kVersion, format::kVersion);
  put<std::uint64_t>(bytes, field::kFileSize, header.file_size);
  put<std::uint64_t>(bytes, field::kIndexOffset, header.index_offset);
  put<std::uint32_t>(bytes, field::kAlignment, header.alignment);
  put<std::uint32_t>(bytes, field::kTensorCount, header.tensor_count);
  put<std::uint32_t>(bytes, field::kAttachmentCount, header.entry_count - header.tensor_count);
  put<std::uint32_t>(bytes, field::kMetadataCount, header.metadata_count);
  put<std::uint64_t>(bytes, field::kId, header.id);
  put<std::uint32_t>(bytes, field::kIndexCrc, header.index_crc);
  put<std::uint32_t>(bytes, field::kCrc, crc32c(bytes.data(), field::kCrc));
  return bytes;
}

std::uint64_t fnv1a(const Bytes& bytes) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const std::uint8_t byte : bytes) hash = (hash ^ byte) * 0x100000001B3;
  return hash;
}

}  // namespace

BinWriter::BinWriter(int fd, int manifest_fd, std::uint32_t alignment, TextMap metadata)
    : fd_(fd), metadata_(std::move(metadata)), manifest_(manifest_fd, alignment, metadata_) {
  if (metadata_.size() >= format::kMaxCount) throw FormatError(Error::kBadHeader);
  header_.alignment = alignment;
  header_.metadata_count = static_cast<std::uint32_t>(metadata_.size());
  header_.index_offset = format::header::kSize;
}

std::int64_t BinWriter::place(DType dtype, std::int64_t nbytes) {
  const std::uint64_t offset = format::next_offset(header_.index_offset, header_.alignment, dtype);
  header_.index_offset = offset + static_cast<std::uint64_t>(nbytes);
  return static_cast<std::int64_t>(offset);
}

void BinWriter::add(const BinEntry& entry) {
  namespace field = format::entry;
  const std::size_t record = records_.size();
  if (++header_.entry_count >= format::kMaxCount || pool_.size() > format::kMaxIndexSize) {
    throw FormatError(Error::kBadHeader);
  }
  records_.resize(record + field::kSize);
  put<std::uint64_t>(records_, record + field::kOffset, entry.offset);
  put<std::uint64_t>(records_, record + field::kBytes, entry.nbytes);
  put<std::uint32_t>(records_, record + field::kCrc, entry.crc);
  put<std::uint32_t>(records_, record + field::kPool, pool_.size());
  put<std::uint32_t>(records_, record + field::kScales, format::kNoScales);
  put<std::uint16_t>(records_, record + field::kNameSize, entry.name.size());
  put<std::uint8_t>(records_, record + field::kDType, entry.dtype);
  put<std::uint8_t>(records_, record + field::kRank, entry.shape.size());
  for (const std::int64_t dim : entry.shape) {
    pool_.resize(pool_.size() + 8);
    put<std::uint64_t>(pool_, pool_.size() - 8, dim);
  }
  append_text(pool_, entry.name);
  manifest_.add(entry);
}

void BinWriter::end_tensors() {
  header_.tensor_count = header_.entry_count;
  manifest_.end_tensors();
}

void BinWriter::link_scales(std::size_t tensor, std::uint32_t scales) {
  if (tensor >= header_.entry_count) throw std::invalid_argument("no such entry");
  put<std::uint32_t>(records_, tensor * format::entry::kSize + format::entry::kScales, scales);
}

Bytes BinWriter::encode_index() {
  Bytes bytes = std::move(records_);
  const std::size_t pool = header_.pool_offset();
  bytes.reserve(pool + pool_.size());
  bytes.resize(pool);
  bytes.insert(bytes.end(), pool_.begin(), pool_.end());
  pool_ = Bytes();

  std::vector<std::pair<std::string_view, std::uint32_t>> names;
  names.reserve(header_.entry_count);
  for (std::uint32_t number = 0; number < header_.entry_count; ++number) {
    const std::size_t at = number * format::entry::kSize + format::entry::kPool;
    put<std::uint32_t>(bytes, at, pool + load_u32(bytes.data() + at));
    names.emplace_back(format::Entry::at(bytes.data(), number).name, number);
  }
  // Merging suits the long ascending runs that names come in.
  const auto by_name = [](const auto& a, const auto& b) { return a.first < b.first; };
  std::stable_sort(names.begin(), names.begin() + header_.tensor_count, by_name);
  std::stable_sort(names.begin() + header_.tensor_count, names.end(), by_name);
  std::size_t record = header_.order_offset();
  for (const auto& [name, number] : names) {
    put<std::uint32_t>(bytes, record, number);
    record += 4;
  }

  for (const auto& [key, value] : metadata_) {
    put<std::uint32_t>(bytes, record + format::metadata::kPool, bytes.size());
    put<std::uint32_t>(bytes, record + format::metadata::kKeySize, key.size());
    put<std::uint32_t>(bytes, record + format::metadata::kValueSize, value.size());
    append_text(bytes, key);
    append_text(bytes, value);
    record += format::metadata::kSize;
  }
  return bytes;
}

void BinWriter::finish(std::string_view details) {
  const auto end = static_cast<std::int64_t>(header_.index_offset);
  const Bytes body = encode_index();
  header_.file_size = header_.index_offset + body.size();
  header_.index_crc = crc32c(body.data(), body.size());
  header_.id = fnv1a(body);
  const Bytes head = encode_header(header_);
  checked(format::Index::parse(checked(format::Header::parse(head.data(), header_.file_size)),
                               body.data()));
  os::write_at(fd_, body.data(), static_cast<std::int64_t>(body.size()), end);
  os::write_at(fd_, head.data(), format::header::kSize, 0);
  manifest_.finish(header_.id, details);
}

}  // namespace binweights::core
