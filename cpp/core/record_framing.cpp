#include "record_framing.hpp"

#include <algorithm>
#include <binweights/crc32c.hpp>
#include <cstring>
#include <utility>

namespace binweights::core {
namespace {

constexpr std::size_t kReadSize = 256 << 10;  // What was read is still in the cache for its CRC.

const std::uint8_t* bytes_at(const char* p) { return reinterpret_cast<const std::uint8_t*>(p); }

std::uint32_t masked_crc(const char* data, std::size_t size) {
  const std::uint32_t crc = crc32c(data, size);
  return (crc >> 15 | crc << 17) + 0xA282EAD8U;
}

bool crc_follows(const char* data, std::size_t size) {
  return masked_crc(data, size) == load_u32(bytes_at(data + size));
}

}  // namespace

bool starts_with_record(std::string_view bytes) {
  return bytes.size() >= kRecordHeaderSize && crc_follows(&bytes.front(), 8);
}

std::size_t begin_record(std::string& out) {
  out.append(kRecordHeaderSize, '\0');
  return out.size() - kRecordHeaderSize;
}

void end_record(std::string& out, std::size_t start) {
  const std::size_t size = out.size() - start - kRecordHeaderSize;
  out.append(4, '\0');
  char* header = &out[start];
  auto* record = reinterpret_cast<std::uint8_t*>(header);
  store_le<std::uint64_t>(record, size);
  store_le(record + 8, masked_crc(header, 8));
  store_le(record + kRecordHeaderSize + size, masked_crc(header + kRecordHeaderSize, size));
}

RecordReader::RecordReader(std::size_t file_count, Fill fill, std::size_t shuffle,
                           std::uint64_t seed)
    : file_count_(file_count),
      fill_(std::move(fill)),
      bytes_(kReadSize),
      shuffle_(shuffle),
      random_state_(seed) {}

std::optional<Record> RecordReader::next() {
  if (shuffle_ <= 1) return next_in_order();
  while (kept_.size() < shuffle_) {
    const std::optional<Record> record = next_in_order();
    if (!record) break;
    kept_.push_back({std::exchange(drawn_.payload, {}), record->place});  // Reuses its memory.
    kept_.back().payload = record->payload;
  }
  if (kept_.empty()) return std::nullopt;
  std::swap(kept_[static_cast<std::size_t>(random() % kept_.size())], kept_.back());
  drawn_ = std::move(kept_.back());
  kept_.pop_back();
  return Record{drawn_.payload, drawn_.place};
}

std::optional<Record> RecordReader::next_in_order() {
  const auto damage = [&](const std::string& cause) {
    return RecordError(RecordError::Kind::kDamaged, place_, cause);
  };
  for (;; place_ = {place_.file + 1, 0, 0}) {
    if (place_.file == file_count_) return std::nullopt;
    if (buffer(kRecordHeaderSize)) break;
    if (end_ > begin_) throw damage("is cut off inside its header");
  }
  if (!crc_follows(&bytes_[begin_], 8)) throw damage("has a length that fails its checksum");
  const std::uint64_t length = load_u64(bytes_at(&bytes_[begin_]));
  if (length > kMaxRecordSize) {
    throw RecordError(RecordError::Kind::kTooLarge, place_,
                      "has " + std::to_string(length) + " bytes");
  }
  const auto size = static_cast<std::size_t>(length);
  const std::size_t framed = kRecordHeaderSize + size + 4;
  if (!buffer(framed)) {
    throw damage("is cut off after " + std::to_string(end_ - begin_) + " of its " +
                 std::to_string(framed) + " bytes");
  }
  const char* payload = &bytes_[begin_ + kRecordHeaderSize];
  if (!crc_follows(payload, size)) throw damage("fails its checksum");
  const Record record = {{payload, size}, place_};
  begin_ += framed;
  place_.offset += framed;
  ++place_.number;
  return record;
}

// The buffer grows as bytes arrive, so a length alone cannot claim memory.
bool RecordReader::buffer(std::size_t size) {
  if (end_ - begin_ >= size) return true;
  std::memmove(bytes_.data(), bytes_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  // A large record is read with only the next header after it, which leaves little to move.
  const std::size_t wanted = size > kReadSize / 4 ? size + kRecordHeaderSize : kReadSize;
  while (end_ < size) {
    if (end_ == bytes_.size()) bytes_.resize(std::min(2 * end_, wanted));
    const std::size_t added = fill_(place_, &bytes_[end_], std::min(wanted, bytes_.size()) - end_);
    if (added == 0) return false;
    end_ += added;
  }
  return true;
}

// SplitMix64. The standard library's distributions differ between platforms.
std::uint64_t RecordReader::random() {
  std::uint64_t z = random_state_ += 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

}  // namespace binweights::core
