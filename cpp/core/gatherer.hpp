// Fills a tile from a tensor's views: read, checksum, swap bytes, decode, cast, transpose.
#pragma once

#include <atomic>

#include "box.hpp"
#include "copier.hpp"
#include "crew.hpp"
#include "job.hpp"
#include "os.hpp"
#include "scattered_crc.hpp"

namespace binweights::core {

// With the strides of the storage as `in`.
Axes axes_of(const View& view);

// Whether reading a view reads each byte of its checksum's range once, and so can check it.
bool covers_its_checksum(const View& view);

// A box of a tensor's grid, and where its values go.
struct Tile {
  Extents start;
  Axes axes;  // `out` is the stride in `data`, in bytes.
  std::byte* data = nullptr;
};

// One per thread. It works in strips small enough to stay in the cache from step to step.
class Gatherer {
 public:
  Gatherer(const Settings& settings, const Kernels& kernels, Crew& crew)
      : settings_(settings), kernels_(kernels), crew_(crew), copier_(kernels) {}

  // `crcs` has one total per view, for those that cover their checksum. Returns the number of
  // values flushed to zero. Throws CastError, naming the tensor by `number`.
  std::int64_t fill(const Tensor& tensor, std::size_t number, const Tile& tile,
                    std::atomic<std::uint32_t>* crcs);

  // Completes this thread's share of the CRCs.
  void finish() { crc_.flush(); }

 private:
  struct Pipeline;

  void fill_from(const View& view, Pipeline& pipeline, const Tile& tile);
  void move_strip(const View& view, Pipeline& pipeline, std::int64_t offset, std::byte* out,
                  Axes axes);
  void read_strip(const View& view, const Pipeline& pipeline, std::int64_t offset, Axes axes,
                  std::byte* into);
  void read_across_gaps(int fd, std::int64_t offset, Axes axes, std::int64_t run, std::byte* into);
  void read_blocks(const View& view, const Pipeline& pipeline, std::int64_t offset, Axes axes,
                   std::byte* into);
  bool multiply(const View& view, const Factors& factors, std::int64_t offset, Axes axes,
                const std::byte* values, std::byte* into) const;

  const Settings& settings_;
  const Kernels& kernels_;
  Crew& crew_;
  Copier copier_;
  CrcShare crc_;
  os::Buffer scratch_;
  os::Buffer stored_;  // Blocks, or runs with their gaps.
  os::OwnReader reader_;
};

}  // namespace binweights::core
