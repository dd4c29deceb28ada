// Every operating-system call of the engine. Failures throw IoError.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace binweights::core {

struct IoError : std::runtime_error {
  IoError(int file, int error_number)
      : std::runtime_error("input or output failed"), fd(file), code(error_number) {}
  int fd;
  int code;  // errno, or 0 where the file ended early.
};

namespace os {

void read_at(int fd, void* data, std::int64_t size, std::int64_t offset);
void write_at(int fd, const void* data, std::int64_t size, std::int64_t offset);

// Claims disk space, so that writes are cheaper and a full disk shows at once.
void reserve(int fd, std::int64_t offset, std::int64_t size);

// Starts writing a range to the disk, and waits for a range to get there. Both are only hints.
void start_write_back(int fd, std::int64_t offset, std::int64_t size);
void await_write_back(int fd, std::int64_t offset, std::int64_t size);

// Gets the pages of new memory in one call, which costs less than a fault for each. Only a hint.
void take_pages(std::byte* data, std::int64_t size);

// The CPUs that this process may use.
int cpu_count();

// Scratch memory, aligned to a page. Large sizes get huge pages, and go back to the system.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { release(); }

  // The contents are lost when it has to grow.
  std::byte* at_least(std::int64_t size);

 private:
  void release();

  void* block_ = nullptr;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

inline constexpr std::int64_t kPageSize = 4096;

// The same file again, for writes that bypass the page cache. A file that has to be flushed anyway
// gains nothing from the cache, and filling it costs more CPU time than a conversion does.
class DirectWriter {
 public:
  // It opens only for fd >= 0 on a local filesystem that is known to do this well.
  explicit DirectWriter(int fd);
  DirectWriter(const DirectWriter&) = delete;
  DirectWriter& operator=(const DirectWriter&) = delete;
  ~DirectWriter();

  bool is_open() const { return direct_ >= 0; }

  // Waits for the disk. The address, size and offset are multiples of kPageSize.
  void write_at(const void* data, std::int64_t size, std::int64_t offset) const;

 private:
  int fd_;
  int direct_ = -1;
};

// One thread's own descriptor for a file. Threads that share one contend for its reference count,
// which shows when every row of a transposed tensor is a read.
class OwnReader {
 public:
  OwnReader() = default;
  OwnReader(const OwnReader&) = delete;
  OwnReader& operator=(const OwnReader&) = delete;
  ~OwnReader() { release(); }

  void read_at(int fd, void* data, std::int64_t size, std::int64_t offset);

 private:
  void release();

  int shared_ = -1;
  int own_ = -1;
};

}  // namespace os
}  // namespace binweights::core
