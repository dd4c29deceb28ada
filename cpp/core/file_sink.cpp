#include "file_sink.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "os.hpp"
#include "scattered_crc.hpp"

namespace binweights::core {
namespace {

constexpr std::int64_t kSmallWrite = 64 << 10;  // Smaller ones are collected,
constexpr std::int64_t kCollected = 512 << 10;  // up to this size.
constexpr std::int64_t kLeastDirect = 256 << 10;
constexpr std::int64_t kWritePiece = 2 << 20;
constexpr std::int64_t kWriteBackStep = 4 << 20;
// The most that may be on its way to the disk, which bounds the final fsync and so Ctrl-C's wait.
constexpr std::int64_t kBacklog = 64 << 20;

bool is_large(const std::vector<FileSink::Slot>& slots) {
  return std::any_of(slots.begin(), slots.end(),
                     [](const FileSink::Slot& slot) { return slot.nbytes >= 2 * kWritePiece; });
}

}  // namespace

class FileSink::Writer : public Lane {
 public:
  Writer(FileSink& sink, std::size_t number) : sink_(sink), number_(number) {}

  void begin(std::size_t tensor, std::int64_t first) override {
    const Slot& slot = sink_.slots_[tensor];
    const std::int64_t offset = slot.offset + bytes_of(slot.dtype, first);
    if (offset - reported_ < kWritePiece) return;
    if (!sink_.waits()) flush();
    sink_.advance(number_, offset);
    reported_ = offset;
  }

  void take(std::size_t tensor, std::int64_t first, std::byte* values,
            std::int64_t count) override {
    const Slot& slot = sink_.slots_[tensor];
    const std::int64_t position = bytes_of(slot.dtype, first);
    const std::int64_t offset = slot.offset + position;
    const std::int64_t size = bytes_of(slot.dtype, count);
    crc_.add(sink_.crcs_[tensor], slot.nbytes, position, values, size);
    if (sink_.fd_ < 0) return;
    const auto address = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(values));
    if (size < kSmallWrite) {
      const Slot* previous = position == 0 && tensor > 0 ? &slot - 1 : nullptr;
      hold(values, size, offset,
           previous != nullptr ? previous->offset + previous->nbytes : offset);
    } else if (sink_.waits() && size >= kLeastDirect && (address - offset) % os::kPageSize == 0) {
      const std::int64_t head = -offset & (os::kPageSize - 1);
      const std::int64_t tail = (offset + size) % os::kPageSize;
      hold(values, head, offset, offset);
      sink_.direct_.write_at(values + head, size - head - tail, offset + head);
      hold(values + size - tail, tail, offset + size - tail, offset + size - tail);
    } else {
      // The page cache takes aligned writes in fewer and larger pieces.
      for (std::int64_t done = 0; done < size;) {
        const std::int64_t piece =
            std::min(kWritePiece - (offset + done) % kWritePiece, size - done);
        os::write_at(sink_.fd_, values + done, piece, offset + done);
        done += piece;
      }
    }
  }

  void finish() override {
    flush();
    crc_.flush();
    sink_.advance(number_, std::numeric_limits<std::int64_t>::max());
  }

 private:
  struct Held {
    std::int64_t offset;
    std::int64_t size;
  };

  // Small writes wait, and join where they can: each takes a lock that stops all other writes.
  // Only padding lies between `padding_from` and `offset`.
  void hold(const std::byte* data, std::int64_t size, std::int64_t offset,
            std::int64_t padding_from) {
    if (size == 0) return;
    if (static_cast<std::int64_t>(bytes_.size()) + size > kCollected) flush();
    if (held_.empty() || held_.back().offset + held_.back().size != padding_from ||
        offset - padding_from > kSmallWrite) {
      held_.push_back({offset, 0});
      padding_from = offset;
    }
    held_.back().size += offset - padding_from + size;
    bytes_.resize(bytes_.size() + static_cast<std::size_t>(offset - padding_from));
    bytes_.insert(bytes_.end(), data, data + size);
  }

  void flush() {
    const std::byte* data = bytes_.data();
    for (const Held& piece : held_) {
      os::write_at(sink_.fd_, data, piece.size, piece.offset);
      data += piece.size;
    }
    held_.clear();
    bytes_.clear();
  }

  FileSink& sink_;
  std::size_t number_;
  CrcShare crc_;
  std::vector<Held> held_;
  std::vector<std::byte> bytes_;
  std::int64_t reported_ = 0;
};

FileSink::FileSink(int fd, std::vector<Slot> slots, bool write_back)
    : fd_(fd),
      slots_(std::move(slots)),
      write_back_(write_back),
      direct_(write_back && is_large(slots_) ? fd : -1),
      crcs_(slots_.size()) {
  if (slots_.empty()) return;
  const std::int64_t first = slots_.front().offset;
  std::int64_t end = first;
  for (const Slot& slot : slots_) {
    if (slot.offset < end) throw std::invalid_argument("the tensors' offsets do not ascend");
    end = slot.offset + slot.nbytes;
  }
  sent_ = first - first % kWriteBackStep;
  if (fd >= 0 && end - first >= kWritePiece) os::reserve(fd, first, end - first);
}

std::unique_ptr<Sink::Lane> FileSink::lane() {
  positions_.push_back(0);
  return std::make_unique<Writer>(*this, positions_.size() - 1);
}

std::int64_t FileSink::page_offset(std::size_t tensor, std::int64_t first) const {
  return waits() ? (slots_[tensor].offset + bytes_of(slots_[tensor].dtype, first)) % os::kPageSize
                 : 0;
}

void FileSink::advance(std::size_t lane, std::int64_t offset) {
  if (!write_back_ || slots_.empty()) return;
  std::unique_lock lock(mutex_);
  positions_[lane] = std::min(offset, slots_.back().offset + slots_.back().nbytes);
  const std::int64_t complete = *std::min_element(positions_.begin(), positions_.end());
  const std::int64_t end = complete - complete % kWriteBackStep;
  if (end <= sent_) return;
  const std::int64_t begin = std::exchange(sent_, end);
  lock.unlock();
  os::start_write_back(fd_, begin, end - begin);
  const std::int64_t oldest = std::max<std::int64_t>(begin - kBacklog, 0);
  os::await_write_back(fd_, oldest, end - kBacklog - oldest);
}

}  // namespace binweights::core
