#include "checked_ranges.hpp"

#include <algorithm>
#include <mutex>
#include <optional>

#include "crew.hpp"
#include "os.hpp"
#include "scattered_crc.hpp"

namespace binweights::core {
namespace {

// Bytes of a file that are read at once. They meet the ranges [first, end).
struct Stretch {
  std::size_t first, end;
  std::int64_t offset, size;
};

// Hands out long ranges in parts, and short neighbours together.
class Stretches {
 public:
  Stretches(const std::vector<Checked>& ranges, std::int64_t step) : ranges_(ranges), step_(step) {}

  std::optional<Stretch> claim() {
    const std::scoped_lock lock(mutex_);
    if (next_ == ranges_.size()) return std::nullopt;
    const Checked& range = ranges_[next_];
    Stretch stretch = {next_, next_ + 1, range.checksum.offset + done_, 0};
    stretch.size = std::min(step_, range.checksum.size - done_);
    done_ += stretch.size;
    if (done_ < range.checksum.size) return stretch;
    for (; stretch.end < ranges_.size() && ranges_[stretch.end].fd == range.fd; ++stretch.end) {
      const Checksum& more = ranges_[stretch.end].checksum;
      const std::int64_t gap = more.offset - stretch.offset - stretch.size;
      if (gap < 0 || gap > os::kPageSize || stretch.size + gap + more.size > step_) break;
      stretch.size += gap + more.size;
    }
    next_ = stretch.end;
    done_ = 0;
    return stretch;
  }

 private:
  const std::vector<Checked>& ranges_;
  std::int64_t step_;
  std::mutex mutex_;
  std::size_t next_ = 0;
  std::int64_t done_ = 0;  // Of that range.
};

}  // namespace

void verify_ranges(const std::vector<Checked>& ranges, const Settings& settings) {
  if (ranges.empty()) return;
  std::int64_t total = 0;
  for (const Checked& range : ranges) total += range.checksum.size;
  std::vector<std::atomic<std::uint32_t>> crcs(ranges.size());
  Crew crew(settings, total);
  // Nothing else needs the cache here, so reads are longer than strips. For a small file, the page
  // faults of such a buffer cost more than further reads do.
  Stretches stretches(ranges, std::min(4 * settings.strip_bytes, (32 << 10) + total / 64));
  crew.run([&](int /*worker*/) {
    os::Buffer buffer;
    CrcShare share;
    while (const std::optional<Stretch> stretch = stretches.claim()) {
      const auto [first, end, offset, size] = *stretch;
      std::byte* data = buffer.at_least(size);
      os::read_at(ranges[first].fd, data, size, offset);
      for (std::size_t i = first; i < end; ++i) {
        const Checksum& checksum = ranges[i].checksum;
        const std::int64_t from = std::max(offset, checksum.offset);
        const std::int64_t to = std::min(offset + size, checksum.offset + checksum.size);
        if (from == to) continue;
        share.add(crcs[i], checksum.size, from - checksum.offset, data + (from - offset),
                  to - from);
      }
      crew.advance(size);
    }
    share.flush();
  });
  for (std::size_t i = 0; i < ranges.size(); ++i) {
    if (crcs[i] != ranges[i].checksum.crc) throw ChecksumError(ranges[i].tensor, ranges[i].fd);
  }
}

}  // namespace binweights::core
