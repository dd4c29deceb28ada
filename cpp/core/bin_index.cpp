#include "bin_index.hpp"

#include <algorithm>
#include <numeric>

#include "os.hpp"

namespace binweights::core {
namespace {

using Bytes = std::vector<std::uint8_t>;

template <class Field, class Value>
void put(Bytes& bytes, std::size_t offset, Value value) {
  store_le(bytes.data() + offset, static_cast<Field>(value));
}

void append_text(Bytes& bytes, const std::string& text) {
  bytes.insert(bytes.end(), text.begin(), text.end());
  bytes.push_back(0);
}

Bytes encode_index(const BinIndex& index, const format::Header& header) {
  namespace field = format::entry;
  Bytes bytes(header.pool_offset());
  std::size_t record = 0;
  for (const BinEntry& entry : index.entries) {
    put<std::uint64_t>(bytes, record + field::kOffset, entry.offset);
    put<std::uint64_t>(bytes, record + field::kBytes, entry.nbytes);
    put<std::uint32_t>(bytes, record + field::kCrc, entry.crc);
    put<std::uint32_t>(bytes, record + field::kPool, bytes.size());
    put<std::uint32_t>(bytes, record + field::kScales, entry.scales);
    put<std::uint16_t>(bytes, record + field::kNameSize, entry.name.size());
    put<std::uint8_t>(bytes, record + field::kDType, entry.dtype);
    put<std::uint8_t>(bytes, record + field::kRank, entry.shape.size());
    for (const std::int64_t dim : entry.shape) {
      bytes.resize(bytes.size() + 8);
      put<std::uint64_t>(bytes, bytes.size() - 8, dim);
    }
    append_text(bytes, entry.name);
    record += field::kSize;
  }

  std::vector<std::uint32_t> order(index.entries.size());
  std::iota(order.begin(), order.end(), 0);
  const auto by_name = [&](std::uint32_t a, std::uint32_t b) {
    return index.entries[a].name < index.entries[b].name;
  };
  std::sort(order.begin(), order.begin() + header.tensor_count, by_name);
  std::sort(order.begin() + header.tensor_count, order.end(), by_name);
  for (const std::uint32_t number : order) {
    put<std::uint32_t>(bytes, record, number);
    record += 4;
  }

  for (const auto& [key, value] : index.metadata) {
    put<std::uint32_t>(bytes, record + format::metadata::kPool, bytes.size());
    put<std::uint32_t>(bytes, record + format::metadata::kKeySize, key.size());
    put<std::uint32_t>(bytes, record + format::metadata::kValueSize, value.size());
    append_text(bytes, key);
    append_text(bytes, value);
    record += format::metadata::kSize;
  }
  return bytes;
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

template <class T>
T checked(Result<T> result) {
  if (!result) throw FormatError(result.error());
  return *result;
}

Bytes read_bytes(int fd, std::int64_t offset, std::int64_t size) {
  Bytes bytes(static_cast<std::size_t>(size));
  os::read_at(fd, bytes.data(), size, offset);
  return bytes;
}

BinEntry decode_entry(const format::Entry& stored) {
  BinEntry entry;
  entry.name = stored.name;
  entry.dtype = stored.dtype;
  for (std::size_t axis = 0; axis < stored.shape.size(); ++axis) {
    entry.shape.push_back(static_cast<std::int64_t>(stored.shape[axis]));
  }
  entry.offset = static_cast<std::int64_t>(stored.offset);
  entry.nbytes = static_cast<std::int64_t>(stored.nbytes);
  entry.crc = stored.crc;
  entry.scales = stored.scales;
  return entry;
}

}  // namespace

std::int64_t write_index(int fd, BinIndex& index) {
  if (index.entries.size() >= format::kMaxCount || index.metadata.size() >= format::kMaxCount ||
      index.tensor_count > index.entries.size()) {
    throw FormatError(Error::kBadHeader);
  }
  const std::int64_t end = index.entries.empty()
                               ? std::int64_t{format::header::kSize}
                               : index.entries.back().offset + index.entries.back().nbytes;
  format::Header header;
  header.alignment = index.alignment;
  header.tensor_count = static_cast<std::uint32_t>(index.tensor_count);
  header.entry_count = static_cast<std::uint32_t>(index.entries.size());
  header.metadata_count = static_cast<std::uint32_t>(index.metadata.size());
  const Bytes body = encode_index(index, header);
  header.index_offset = static_cast<std::uint64_t>(end);
  header.file_size = header.index_offset + body.size();
  header.index_crc = crc32c(body.data(), body.size());
  header.id = index.id = fnv1a(body);
  const Bytes head = encode_header(header);
  checked(format::Index::parse(checked(format::Header::parse(head.data(), header.file_size)),
                               body.data()));
  os::write_at(fd, body.data(), static_cast<std::int64_t>(body.size()), end);
  os::write_at(fd, head.data(), format::header::kSize, 0);
  return static_cast<std::int64_t>(header.file_size);
}

BinIndex read_index(int fd, std::int64_t file_size) {
  std::int64_t end = format::header::kSize;
  const Bytes head = read_bytes(fd, 0, std::min(file_size, end));
  const auto header =
      checked(format::Header::parse(head.data(), static_cast<std::uint64_t>(file_size)));
  const Bytes body = read_bytes(fd, static_cast<std::int64_t>(header.index_offset),
                                static_cast<std::int64_t>(header.index_size()));
  const auto stored = checked(format::Index::parse(header, body.data()));

  BinIndex index;
  index.alignment = header.alignment;
  index.tensor_count = header.tensor_count;
  index.id = header.id;
  for (std::size_t i = 0; i < header.entry_count; ++i) {
    const BinEntry& entry = index.entries.emplace_back(decode_entry(stored.entry(i)));
    const Bytes padding = read_bytes(fd, end, entry.offset - end);
    if (!format::is_zero(padding.data(), padding.size())) throw FormatError(Error::kBadPadding);
    end = entry.offset + entry.nbytes;
  }
  for (const BinEntry& entry : index.entries) {
    if (entry.scales == format::kNoScales) continue;
    const BinEntry& attached = index.entries[entry.scales];
    const Bytes scales = read_bytes(fd, attached.offset, attached.nbytes);
    if (!format::scales_are_usable(scales.data(), scales.size())) {
      throw FormatError(Error::kBadScales);
    }
  }
  for (std::size_t i = 0; i < header.metadata_count; ++i) {
    index.metadata.emplace(stored.metadata(i).key, stored.metadata(i).value);
  }
  return index;
}

}  // namespace binweights::core
