// Maps a file read-only, for Reader::open. Optional, and for POSIX systems only.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "result.hpp"

namespace binweights {

// The mapping survives the file being replaced by a rename, which is how binweights writes.
// Truncating the file in place, as `cp` does, makes later reads fault.
class MappedFile {
 public:
  // Fails with Error::kCannotOpen; errno holds the cause if a system call failed.
  static Result<MappedFile> open(const char* path) noexcept {
    const int fd = ::open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return Error::kCannotOpen;
    struct stat status = {};
    bool ok = ::fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
              static_cast<std::uintmax_t>(status.st_size) <= SIZE_MAX;
    MappedFile file;
    if (ok && status.st_size > 0) {
      const auto size = static_cast<std::size_t>(status.st_size);
      void* data = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0);
      ok = data != MAP_FAILED;
      if (ok) {
        file.data_ = data;
        file.size_ = size;
      }
    }
    ::close(fd);
    if (!ok) return Error::kCannotOpen;
    return {std::move(file)};
  }

  MappedFile() noexcept = default;
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  MappedFile(MappedFile&& other) noexcept { *this = std::move(other); }
  MappedFile& operator=(MappedFile&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~MappedFile() {
    if (data_ != nullptr) ::munmap(data_, size_);
  }

  const void* data() const noexcept { return data_; }
  std::size_t size() const noexcept { return size_; }

 private:
  void* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace binweights
