// Statistics, histogram bins and differences of float32 and float64 values.
#include <limits>

#include "variant.hpp"

namespace binweights::core::BINWEIGHTS_ISA {
namespace {

using simd::load;

template <class T>
constexpr std::size_t kCount = simd::kBytes / sizeof(T);
template <class T>
using Vec = simd::Vec<T, kCount<T>>;
template <class T>
using Mask = decltype(Vec<T>{} == Vec<T>{});
template <class T>
constexpr T kInfinite = std::numeric_limits<T>::infinity();
template <class T>
constexpr T kNan = std::numeric_limits<T>::quiet_NaN();

template <class T>
Vec<T> magnitude(Vec<T> x) {
  return simd::bit_cast<Vec<T>>(simd::bit_cast<Mask<T>>(x) & ~simd::bit_cast<Mask<T>>(-Vec<T>{}));
}

// Calls visit for each vector of values, with the last filled up with NaN.
template <class T, std::size_t kWidth, class Visit>
[[gnu::always_inline]] inline void for_each_vector(const T* in, std::size_t count, Visit visit) {
  using V = simd::Vec<T, kWidth>;
  std::size_t i = 0;
  for (; i + kWidth <= count; i += kWidth) visit(load<V>(in + i));
  if (i < count) visit(load_some<V>(in + i, count - i, kNan<T>));
}

template <class T>
Summary summarize(const T* in, std::size_t count) {
  Vec<T> low = Vec<T>{} + kInfinite<T>;
  Vec<T> high = -low;
  Mask<T> finite = {};
  Mask<T> zeros = {};
  Mask<T> infinities = {};
  for_each_vector<T, kCount<T>>(in, count, [&](Vec<T> x) {
    const Vec<T> size = magnitude<T>(x);
    finite = size < kInfinite<T> ? finite + 1 : finite;
    zeros = size == 0 ? zeros + 1 : zeros;
    infinities = size == kInfinite<T> ? infinities + 1 : infinities;
    const Vec<T> number = x + x * 0;  // NaN unless finite, and so never chosen below.
    low = smaller(number, low);
    high = larger(number, high);
  });
  Summary found = {lane_sum(finite), -largest_lane(-low), largest_lane(high)};
  found.zeros = lane_sum(zeros);
  found.infinities = lane_sum(infinities);
  found.nans = static_cast<std::int64_t>(count) - found.finite - found.infinities;
  if (found.finite == 0) return found;

  // About a point within the range, the squares cancel by a factor of the count at worst.
  const double centre = found.low / 2 + found.high / 2;
  Vec<double> sum = {};
  Vec<double> squares = {};
  for_each_vector<T, kCount<double>>(in, count, [&](simd::Vec<T, kCount<double>> x) {
    Vec<double> offset = simd::convert<Vec<double>>(x) - centre;
    offset = magnitude<double>(offset) < kInfinite<double> ? offset : Vec<double>{};
    sum += offset;
    squares += offset * offset;
  });
  const double shift = lane_sum(sum) / static_cast<double>(found.finite);
  const double total = lane_sum(squares);
  found.mean = centre + shift;
  found.squares = total < kInfinite<double> ? larger(total - lane_sum(sum) * shift, 0.0) : total;
  return found;
}

// Free of branches, so that the compiler vectorises it. Halving keeps any range finite.
template <class T>
void find_bins(const T* in, std::size_t count, double low, double high, std::int32_t bins,
               std::int32_t* out) {
  const double none = bins;
  const double density = none / (high / 2 - low / 2);
  for (std::size_t i = 0; i < count; ++i) {
    const double x = in[i];
    const double bin = smaller((x / 2 - low / 2) * density, none - 1);
    out[i] = static_cast<std::int32_t>((x >= low) & (x <= high) ? bin : none);
  }
}

template <class T>
Difference compare(const T* a, const T* b, std::size_t count, Tolerance tolerance) {
  using V = Vec<T>;
  constexpr double kMost = std::numeric_limits<T>::max();
  const auto relative_limit = static_cast<T>(smaller(tolerance.relative, kMost));
  const auto absolute_limit = static_cast<T>(smaller(tolerance.absolute, kMost));
  Mask<T> beyond = {};
  Mask<T> invalid = {};
  Mask<T> counted = {};
  V largest = {};
  V largest_relative = {};
  V relative_sum = {};
  const auto visit = [&](V x, V y) {
    const V size = larger(magnitude<T>(x), magnitude<T>(y));
    const V poisoned = x == y ? V{} : x * 0 + y * 0;  // NaN for an invalid pair, else zero.
    const V error = x == y ? V{} : magnitude<T>(x - y) + poisoned;
    invalid = poisoned == 0 ? invalid : invalid + 1;
    counted = size + poisoned > 0 ? counted + 1 : counted;
    beyond = error > absolute_limit + relative_limit * magnitude<T>(y) ? beyond + 1 : beyond;
    // The error of two huge values may overflow, but the ratio never exceeds 2.
    const V relative = error > 0 ? smaller(error / size, V{} + 2) : V{};
    largest = larger(error, largest);
    largest_relative = larger(relative, largest_relative);
    relative_sum += relative;
  };
  std::size_t i = 0;
  for (; i + kCount<T> <= count; i += kCount<T>) visit(load<V>(a + i), load<V>(b + i));
  if (i < count) visit(load_some<V>(a + i, count - i), load_some<V>(b + i, count - i));
  return {lane_sum(beyond),
          lane_sum(invalid),
          lane_sum(counted),
          largest_lane(largest),
          largest_lane(largest_relative),
          lane_sum(relative_sum)};
}

}  // namespace

const ReducingKernels<float> kFloats = {summarize, find_bins, compare};
const ReducingKernels<double> kDoubles = {summarize, find_bins, compare};

}  // namespace binweights::core::BINWEIGHTS_ISA
