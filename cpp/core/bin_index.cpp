#include "bin_index.hpp"

#include <algorithm>

#include "os.hpp"

namespace binweights::core {
namespace {

// Reads ascending ranges of a file, with one call for many where they lie close together.
class Window {
 public:
  Window(int fd, std::uint64_t file_size) : fd_(fd), file_size_(file_size) {}

  // `next` is where the following range starts. The bytes are valid until the next call.
  const std::uint8_t* at(std::uint64_t offset, std::uint64_t size, std::uint64_t next) {
    if (size != 0 && (offset < start_ || offset + size > start_ + bytes_.size())) {
      const std::uint64_t wanted = next - offset < kClose ? kReadAhead : 0;
      bytes_.resize(std::max(size, std::min(wanted, file_size_ - offset)));
      start_ = offset;
      os::read_at(fd_, bytes_.data(), static_cast<std::int64_t>(bytes_.size()),
                  static_cast<std::int64_t>(offset));
    }
    return size != 0 ? bytes_.data() + (offset - start_) : nullptr;
  }

 private:
  static constexpr std::uint64_t kClose = 2 << 10;
  static constexpr std::uint64_t kReadAhead = 16 << 10;

  int fd_;
  std::uint64_t file_size_;
  std::uint64_t start_ = 0;
  std::vector<std::uint8_t> bytes_;
};

}  // namespace

format::Index read_index(int fd, std::int64_t file_size, std::vector<std::uint8_t>& bytes) {
  const auto size = static_cast<std::uint64_t>(file_size);
  std::uint64_t end = format::header::kSize;
  Window file(fd, size);
  const auto header = checked(format::Header::parse(file.at(0, std::min(size, end), size), size));
  bytes.resize(header.index_size());
  os::read_at(fd, bytes.data(), static_cast<std::int64_t>(bytes.size()),
              static_cast<std::int64_t>(header.index_offset));
  const auto index = checked(format::Index::parse(header, bytes.data()));

  for (std::size_t i = 0; i < header.entry_count; ++i) {
    const format::Entry entry = index.entry(i);
    const std::uint64_t padding = entry.offset - end;
    const std::uint64_t next = entry.offset + entry.nbytes;
    if (!format::is_zero(file.at(end, padding, next), padding)) {
      throw FormatError(Error::kBadPadding);
    }
    end = next;
  }
  for (std::size_t i = 0; i < header.tensor_count; ++i) {
    const std::uint32_t number = index.entry(i).scales;
    if (number == format::kNoScales) continue;
    const format::Entry scales = index.entry(number);
    const std::uint8_t* values =
        file.at(scales.offset, scales.nbytes, scales.offset + scales.nbytes);
    if (!format::scales_are_usable(values, scales.nbytes)) throw FormatError(Error::kBadScales);
  }
  return index;
}

}  // namespace binweights::core
