// What the engine is asked to do: tensors, each assembled from strided views of stored bytes.
#pragma once

#include <binweights/dtype.hpp>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "channels.hpp"
#include "kernels.hpp"

namespace binweights::core {

using Dims = std::vector<std::int64_t>;

inline std::int64_t width(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }

// The next multiple of a cache line.
constexpr std::int64_t aligned(std::int64_t bytes) { return (bytes + 63) / 64 * 64; }

inline std::int64_t product(const Dims& dims) {
  std::int64_t count = 1;
  for (const std::int64_t dim : dims) count *= dim;
  return count;
}

// Offsets from `data` in [begin, end) may be read while `owner` lives.
struct Memory {
  const std::byte* data = nullptr;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::shared_ptr<void> owner;
};

// The CRC-32C that a source stores for a range of one of its files.
struct Checksum {
  std::int64_t offset = 0;
  std::int64_t size = 0;
  std::uint32_t crc = 0;
};

// What a view's values are multiplied by. A value's offset in the storage, less `origin`, is its
// position among the channels.
struct Factors {
  Memory values;  // Of float32, aligned.
  std::int64_t origin = 0;
  Channels channels;
};

// Fills the box [start, start + shape) of a tensor's grid. Element i of the box is stored at
// offset + sum(i * strides) in a file, in memory, or in what `decode` returns.
struct View {
  int fd = -1;
  Memory memory;
  std::function<Memory()> decode;  // Called on any thread; tiles are cut so that once is enough.
  std::int64_t offset = 0;
  DType dtype = DType::kUInt8;  // As stored.
  bool big_endian = false;
  Dims start;
  Dims shape;
  Dims strides;  // In bytes, of any sign.
  std::optional<Checksum> checksum;
  std::vector<Factors> factors;
  // With a block dtype, the first block lies here, and `offset` and `strides` count values.
  std::int64_t blocks_at = 0;
  Memory codes;  // If there are any, the float32 that each of the 256 stored bytes stands for.
};

// The distance between two adjacent values, in the unit of the view's strides.
inline std::int64_t pitch(const View& view) { return is_block(view.dtype) ? 1 : width(view.dtype); }

// The values of a tensor, in the row-major order of `grid`. The views cover the grid once.
// They pass from each view's stored dtype through `source_dtype` to `dtype`.
struct Tensor {
  DType source_dtype = DType::kUInt8;
  DType dtype = DType::kUInt8;
  Dims grid;
  std::vector<View> views;
  // A sink gets runs that start and end on multiples of this many values, which divides the count.
  std::int64_t block = 1;
};

inline std::int64_t bytes_of(DType dtype, std::int64_t count) {
  return static_cast<std::int64_t>(bytes_for(dtype, static_cast<std::uint64_t>(count)));
}

inline std::int64_t bytes_of(const Tensor& tensor) {
  return product(tensor.grid) * width(tensor.dtype);
}

struct Settings {
  int threads = 0;                       // At most 8 run. 0 uses the available CPUs.
  std::int64_t memory = 64 << 20;        // For the tiles of all threads together.
  std::int64_t tile_bytes = 2 << 20;     // Tiles grow past this only to save system calls.
  std::int64_t strip_bytes = 256 << 10;  // Read, cast and transposed while in the cache.
  const Kernels* kernels = nullptr;      // Null for the fastest.
  // Called on the calling thread every 50 ms, with bytes done and in all. It may throw to cancel.
  std::function<void(std::int64_t, std::int64_t)> poll;
};

inline const Kernels& kernels_of(const Settings& settings) {
  return settings.kernels != nullptr ? *settings.kernels : kernels_named("");
}

// A tensor's stored bytes do not match their stored CRC.
struct ChecksumError : std::runtime_error {
  ChecksumError(std::size_t tensor_number, int file)
      : std::runtime_error("checksum mismatch"), tensor(tensor_number), fd(file) {}
  std::size_t tensor;
  int fd;
};

// A value cannot be represented in the dtype asked for.
struct CastError : std::runtime_error {
  CastError(std::size_t tensor_number, std::int64_t position, DType value_dtype, std::string bytes)
      : std::runtime_error("value out of range"),
        tensor(tensor_number),
        element(position),
        dtype(value_dtype),
        value(std::move(bytes)) {}
  std::size_t tensor;
  std::int64_t element;  // Row-major.
  DType dtype;           // Of `value`.
  std::string value;
};

// A value is NaN, infinite or too large to be quantised.
struct QuantizeError : std::runtime_error {
  QuantizeError(std::size_t tensor_number, std::int64_t position, float found)
      : std::runtime_error("value cannot be quantised"),
        tensor(tensor_number),
        element(position),
        value(found) {}
  std::size_t tensor;
  std::int64_t element;  // Row-major.
  float value;
};

}  // namespace binweights::core
