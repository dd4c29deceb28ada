// The inner loops. Everything under kernels/ is compiled once per instruction set.
#pragma once

#include <binweights/dtype.hpp>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace binweights::core {

struct CastCounts {
  std::size_t refused = 0;  // Not zero if a finite value overflowed, or an exact cast was not.
  std::size_t flushed = 0;  // Values that were not zero and now are.
};

// Converts `count` values, fewer than 2^31. The arrays do not overlap and need no alignment.
using Cast = CastCounts (*)(const std::byte* in, std::byte* out, std::size_t count);

// Element (i, j) moves from `in + in_rows[i] + j * size` to `out + out_rows[j] + i * size`.
struct Transposition {
  const std::byte* in;
  std::byte* out;
  const std::int64_t* in_rows;
  const std::int64_t* out_rows;
  std::size_t in_count;  // Both counts are at least 2.
  std::size_t out_count;
  std::size_t size;  // 1, 2, 4 or 8.
};

struct Kernels {
  const char* name;
  // Null where no single step exists: float16 and bfloat16 meet other types through float32,
  // except that float64 narrows to them directly.
  Cast (*find_cast)(DType from, DType to);
  void (*swap_bytes)(std::byte* data, std::size_t words, std::size_t word_size);
  void (*transpose)(const Transposition& job);
};

// The builds that this CPU can run, fastest first.
std::vector<const Kernels*> available_kernels();

// The fastest build if `name` is empty. Throws std::invalid_argument for one that is not available.
const Kernels& kernels_named(std::string_view name);

}  // namespace binweights::core
