#include "os.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <new>
#include <string>
#include <thread>

#ifdef __linux__
#include <sys/vfs.h>
#endif

namespace binweights::core::os {
namespace {

constexpr std::size_t kHugePage = 2 << 20;
constexpr std::align_val_t kPage{kPageSize};

template <class Byte, class Call>
void transfer(Call call, int fd, Byte* data, std::int64_t size, std::int64_t offset) {
  while (size > 0) {
    const auto request = static_cast<std::size_t>(std::min<std::int64_t>(size, 1 << 30));
    const ssize_t moved = call(fd, data, request, offset);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) throw IoError(fd, moved < 0 ? errno : 0);
    data += moved;
    size -= moved;
    offset += moved;
  }
}

int reopen(int fd, int flags) {
  return ::open(("/proc/self/fd/" + std::to_string(fd)).c_str(), flags | O_CLOEXEC);
}

#ifdef __linux__
// Waiting consumes a write error, so that fsync would not report it again.
void write_back(int fd, std::int64_t offset, std::int64_t size, unsigned flags) {
  if (size <= 0 || ::sync_file_range(fd, offset, size, flags) == 0) return;
  if (errno == EIO || errno == ENOSPC || errno == EDQUOT) throw IoError(fd, errno);
}
#endif

}  // namespace

void read_at(int fd, void* data, std::int64_t size, std::int64_t offset) {
  transfer(::pread, fd, static_cast<char*>(data), size, offset);
}

void write_at(int fd, const void* data, std::int64_t size, std::int64_t offset) {
  transfer(::pwrite, fd, static_cast<const char*>(data), size, offset);
}

#ifdef __linux__

void reserve(int fd, std::int64_t offset, std::int64_t size) {
  if (size <= 0 || ::fallocate(fd, 0, offset, size) == 0) return;
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) throw IoError(fd, errno);
}

void start_write_back(int fd, std::int64_t offset, std::int64_t size) {
  write_back(fd, offset, size, SYNC_FILE_RANGE_WRITE);
}

void await_write_back(int fd, std::int64_t offset, std::int64_t size) {
  write_back(fd, offset, size, SYNC_FILE_RANGE_WAIT_BEFORE);
}

void take_pages(std::byte* data, std::int64_t size) {
  constexpr int kPopulateWrite = 23;  // From Linux 5.14 on; older headers lack the name.
  const auto before = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(data) % kPageSize);
  ::madvise(data - before, static_cast<std::size_t>(before + size), kPopulateWrite);
}

DirectWriter::DirectWriter(int fd) : fd_(fd) {
  constexpr int kExt4 = 0xEF53;
  constexpr int kXfs = 0x58465342;
  struct statfs system = {};
  if (fd >= 0 && ::fstatfs(fd, &system) == 0 && (system.f_type == kExt4 || system.f_type == kXfs) &&
      system.f_bsize <= kPageSize && ::sysconf(_SC_PAGESIZE) == kPageSize) {
    direct_ = reopen(fd, O_WRONLY | O_DIRECT);
  }
}

int cpu_count() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

#else

DirectWriter::DirectWriter(int fd) : fd_(fd) {}
void reserve(int, std::int64_t, std::int64_t) {}
void start_write_back(int, std::int64_t, std::int64_t) {}
void await_write_back(int, std::int64_t, std::int64_t) {}
void take_pages(std::byte*, std::int64_t) {}
int cpu_count() { return static_cast<int>(std::max(1U, std::thread::hardware_concurrency())); }

#endif

std::byte* Buffer::at_least(std::int64_t size) {
  auto wanted = static_cast<std::size_t>(size);
  if (wanted <= size_) return data_;
  release();
  if (wanted < kHugePage / 2) {
    data_ = static_cast<std::byte*>(::operator new(wanted, kPage));
  } else {
    // A short tail, such as the room to start anywhere in a page, is not worth a huge page.
    const std::size_t huge = (wanted + kHugePage * 7 / 8) / kHugePage * kHugePage;
    wanted = std::max(wanted, huge);
    void* block = ::mmap(nullptr, wanted + kHugePage, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) throw std::bad_alloc();
    block_ = block;
    data_ = static_cast<std::byte*>(block) + -reinterpret_cast<std::uintptr_t>(block) % kHugePage;
#ifdef MADV_HUGEPAGE
    ::madvise(data_, huge, MADV_HUGEPAGE);
#endif
  }
  size_ = wanted;
  return data_;
}

void Buffer::release() {
  if (block_ != nullptr) {
    ::munmap(block_, size_ + kHugePage);
  } else {
    ::operator delete(data_, kPage);
  }
  block_ = nullptr;
  data_ = nullptr;
  size_ = 0;
}

DirectWriter::~DirectWriter() {
  if (is_open()) ::close(direct_);
}

void DirectWriter::write_at(const void* data, std::int64_t size, std::int64_t offset) const {
  try {
    os::write_at(direct_, data, size, offset);
  } catch (const IoError& error) {
    if (error.code != EINVAL) throw IoError(fd_, error.code);
    os::write_at(fd_, data, size, offset);  // The device wants a coarser alignment.
  }
}

void OwnReader::read_at(int fd, void* data, std::int64_t size, std::int64_t offset) {
  if (fd != shared_) {
    release();
    shared_ = fd;
    own_ = reopen(fd, O_RDONLY);
  }
  try {
    os::read_at(own_ >= 0 ? own_ : fd, data, size, offset);
  } catch (const IoError& error) {
    throw IoError(fd, error.code);
  }
}

void OwnReader::release() {
  if (own_ >= 0) ::close(own_);
  own_ = -1;
}

}  // namespace binweights::core::os
