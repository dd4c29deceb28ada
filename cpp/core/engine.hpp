// Streams tensors through a fixed amount of memory, tile by tile, on several threads.
#pragma once

#include <memory>
#include <vector>

#include "job.hpp"

namespace binweights::core {

// Where values go. Tiles are handed out in row-major order, tensor after tensor.
class Sink {
 public:
  // One thread's way into the sink.
  class Lane {
   public:
    virtual ~Lane() = default;
    // This lane will take nothing more that lies before this element.
    virtual void begin(std::size_t /*tensor*/, std::int64_t /*first*/) {}
    // A run of values in row-major order, from element `first`. It may overwrite them.
    virtual void take(std::size_t tensor, std::int64_t first, std::byte* values,
                      std::int64_t count) = 0;
    virtual void finish() {}
  };

  virtual ~Sink() = default;
  // Called for each thread before any of them starts.
  virtual std::unique_ptr<Lane> lane() = 0;
  // Memory for a whole tensor. If not null, it is filled in place and `take` is not called.
  virtual std::byte* place(std::size_t /*tensor*/) { return nullptr; }
  // Whether `take` computes on the values, so that tiles should stay in the cache if they can.
  virtual bool digests(std::size_t /*tensor*/) const { return false; }
  // Whether tensors 2k and 2k + 1 have one grid and go together. `take` then gets a whole tile
  // of the first, in any order, with the same tile of the second after it at `aligned(bytes)`.
  virtual bool takes_pairs() const { return false; }
  // Whether each run costs a system call, which makes larger tiles worth their memory.
  virtual bool wants_long_runs() const { return false; }
  // Whether `take` mostly waits for a device, which leaves its CPU to a further thread.
  virtual bool waits() const { return false; }
  // Where in a page of memory a run from this element should start, to be taken fastest.
  virtual std::int64_t page_offset(std::size_t /*tensor*/, std::int64_t /*first*/) const {
    return 0;
  }
};

// Returns, for each tensor, the number of values that a cast flushed to zero.
// Throws IoError, ChecksumError, CastError, or what the sink, a decoder or `poll` throws.
std::vector<std::int64_t> stream(const std::vector<Tensor>& tensors, Sink& sink,
                                 const Settings& settings);

// Only checks the stored checksums.
void verify(const std::vector<Tensor>& tensors, const Settings& settings);

}  // namespace binweights::core
