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

// Joins a few rows into one in which their elements take turns, or parts such a row again.
struct Weaving {
  const std::byte* in;
  std::byte* out;
  bool joins;
  std::int64_t stride;  // From one of the separate rows to the next, in bytes.
  std::size_t rows;     // 2, 3 or 4.
  std::size_t length;   // Of each of them.
  std::size_t size;     // 1, 2, 4 or 8.
};

// How far quantised values lie from the originals.
struct Loss {
  float largest = 0;  // Of the errors.
  double signal = 0;  // The sums of the squared values and of the squared errors.
  double noise = 0;
};

// Of the finite values, but for the last two counts. `squares` is about the mean.
struct Summary {
  std::int64_t finite = 0;
  double low = 0;
  double high = 0;
  double mean = 0;
  double squares = 0;
  std::int64_t zeros = 0;
  std::int64_t nans = 0;
  std::int64_t infinities = 0;
};

// a and b agree where |a - b| <= absolute + relative * |b|, or where both are the same infinity.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

// The errors leave out the invalid pairs: those with a NaN, or with an infinity that is not shared.
struct Difference {
  std::int64_t beyond = 0;  // Valid pairs that do not agree.
  std::int64_t invalid = 0;
  std::int64_t counted = 0;     // Valid pairs that are not both zero.
  double largest = 0;           // Of |a - b|.
  double largest_relative = 0;  // Of |a - b| / max(|a|, |b|).
  double relative_sum = 0;
};

struct Scaling {
  const float* scales;
  // For int8, the same scales before they were rounded; null if that changed nothing. TFLite's
  // converter divides by these, which decides the values that lie close to a half.
  const double* exact;
  bool stepping;
  float gain;  // A power of two that keeps the squares of the values within float32's range.
};

// The most values that the kernels below take in one call, which bounds their rounding errors.
inline constexpr std::size_t kMostValues = 8192;

// With `stepping`, each value has a scale, factor or peak of its own; otherwise all share the
// first.
struct QuantizingKernels {
  // Whole blocks, as ggml makes them. False if a scale is not finite as a float16.
  bool (*encode_blocks)(DType dtype, const float* in, std::size_t count, std::byte* out,
                        Loss& loss);
  // Divides and rounds halves away from zero, to int8 or int16. The results must fit.
  void (*encode_scaled)(DType dtype, const float* in, std::size_t count, const Scaling& scaling,
                        std::byte* out, Loss& loss);
  // Raises peaks to the bits of the values' magnitudes, in which NaN lies above infinity.
  void (*raise_peaks)(const float* in, std::size_t count, std::int32_t* peaks, bool stepping);
  // These two take any count. Values [first, first + count) of the blocks at `in`:
  void (*decode_blocks)(DType dtype, const std::byte* in, std::size_t first, std::size_t count,
                        float* out);
  // False if a product of finite numbers overflowed. `in` and `out` need no alignment.
  bool (*multiply)(const std::byte* in, std::size_t count, const float* factors, bool stepping,
                   std::byte* out);
};

// For T = float and double.
template <class T>
struct ReducingKernels {
  Summary (*summarize)(const T* in, std::size_t count);
  // Sets out[i] to the number of in[i]'s bin among `bins` of equal width, or to `bins` for none.
  void (*find_bins)(const T* in, std::size_t count, double low, double high, std::int32_t bins,
                    std::int32_t* out);
  Difference (*compare)(const T* a, const T* b, std::size_t count, Tolerance tolerance);
};

struct Kernels {
  const char* name;
  // Null where no single step exists: float16 and bfloat16 meet other types through float32,
  // except that float64 narrows to them directly.
  Cast (*find_cast)(DType from, DType to);
  void (*swap_bytes)(std::byte* data, std::size_t words, std::size_t word_size);
  void (*transpose)(const Transposition& job);
  void (*weave)(const Weaving& job);
  const QuantizingKernels& quantizing;
  const ReducingKernels<float>& floats;
  const ReducingKernels<double>& doubles;
};

// The builds that this CPU can run, fastest first.
std::vector<const Kernels*> available_kernels();

// The fastest build if `name` is empty. Throws std::invalid_argument for one that is not available.
const Kernels& kernels_named(std::string_view name);

}  // namespace binweights::core
