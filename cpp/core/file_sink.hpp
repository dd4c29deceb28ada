// Writes tensors at given offsets of a file, and checksums them.
#pragma once

#include <atomic>
#include <mutex>

#include "engine.hpp"
#include "os.hpp"

namespace binweights::core {

// It may write zeros between two tensors, so whatever frames them is written afterwards.
class FileSink : public Sink {
 public:
  struct Slot {
    std::int64_t offset;
    std::int64_t nbytes;
    DType dtype;  // Of the values that `take` gets; it may be a block type.
  };

  // The slots ascend. With `write_back`, finished ranges go to the disk while the run continues,
  // which leaves little for the caller's fsync. Reserves the space, or throws IoError.
  // With an fd below zero, it only checksums.
  FileSink(int fd, std::vector<Slot> slots, bool write_back);

  std::unique_ptr<Lane> lane() override;
  bool digests(std::size_t /*tensor*/) const override { return fd_ < 0; }
  bool wants_long_runs() const override { return fd_ >= 0; }
  bool waits() const override { return direct_.is_open(); }
  std::int64_t page_offset(std::size_t tensor, std::int64_t first) const override;

  // Valid after the run.
  std::uint32_t crc(std::size_t tensor) const { return crcs_[tensor]; }

 private:
  class Writer;

  void advance(std::size_t lane, std::int64_t offset);

  int fd_;
  std::vector<Slot> slots_;
  bool write_back_;
  os::DirectWriter direct_;
  std::vector<std::atomic<std::uint32_t>> crcs_;

  std::mutex mutex_;
  std::vector<std::int64_t> positions_;  // Each lane has nothing left to write before its own.
  std::int64_t sent_ = 0;                // Write-back has been started up to here.
};

}  // namespace binweights::core
