#include "reductions.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "reducing_sink.hpp"

namespace binweights::core {
namespace {

// Calls visit(values) with the pointer's real type.
template <class Visit>
void as_numbers(DType dtype, const std::byte* values, Visit&& visit) {
  switch (dtype) {
    case DType::kFloat32: visit(reinterpret_cast<const float*>(values)); break;
    case DType::kFloat64: visit(reinterpret_cast<const double*>(values)); break;
    case DType::kInt64: visit(reinterpret_cast<const std::int64_t*>(values)); break;
    case DType::kUInt64: visit(reinterpret_cast<const std::uint64_t*>(values)); break;
    default: throw std::invalid_argument("not a type to compute on");
  }
}

// Calls visit(kernels, values, count) for each piece of a run. Integers are rounded to float64.
template <class Visit>
void as_floats(const Kernels& kernels, DType dtype, const std::byte* run, std::int64_t count,
               Visit&& visit) {
  as_numbers(dtype, run, [&](const auto* values) {
    in_pieces(count, [&](std::int64_t first, std::size_t n) {
      if constexpr (std::is_same_v<decltype(values), const float*>) {
        visit(kernels.floats, values + first, n);
      } else {
        std::array<double, kMostValues> doubles;
        std::copy_n(values + first, n, doubles.begin());
        visit(kernels.doubles, doubles.data(), n);
      }
    });
  });
}

// Chan's rule joins the means and the squares.
void join(Summary& total, const Summary& part) {
  total.zeros += part.zeros;
  total.nans += part.nans;
  total.infinities += part.infinities;
  if (part.finite == 0) return;
  const auto before = static_cast<double>(total.finite);
  const double share =
      static_cast<double>(part.finite) / (before + static_cast<double>(part.finite));
  const double step = part.mean - total.mean;
  total.low = total.finite == 0 ? part.low : std::min(total.low, part.low);
  total.high = total.finite == 0 ? part.high : std::max(total.high, part.high);
  total.squares += part.squares + step * before * share * step;
  total.mean += step * share;
  total.finite += part.finite;
}

void join(Difference& total, const Difference& part) {
  total.beyond += part.beyond;
  total.invalid += part.invalid;
  total.counted += part.counted;
  total.largest = std::max(total.largest, part.largest);
  total.largest_relative = std::max(total.largest_relative, part.largest_relative);
  total.relative_sum += part.relative_sum;
}

struct Summarizer {
  using Part = Summary;
  static Part start(std::size_t /*tensor*/) { return {}; }
  void add(Part& part, std::size_t tensor, std::int64_t /*first*/, const std::byte* run,
           std::int64_t count) const {
    as_floats(kernels, tensors[tensor].dtype, run, count,
              [&](const auto& own, const auto* values, std::size_t n) {
                join(part, own.summarize(values, n));
              });
  }
  void merge(const Part& part, std::size_t tensor) { join(results[tensor], part); }

  const std::vector<Tensor>& tensors;
  const Kernels& kernels;
  std::vector<Summary> results;
};

struct BinCounter {
  // Neighbours often share a bin, and an increment would wait for the one before it.
  static constexpr std::size_t kCopies = 4;

  using Part = Histogram;
  Part start(std::size_t /*tensor*/) const { return Part((bins + 1) * kCopies); }
  void add(Part& part, std::size_t tensor, std::int64_t /*first*/, const std::byte* run,
           std::int64_t count) const {
    as_floats(kernels, tensors[tensor].dtype, run, count,
              [&](const auto& own, const auto* values, std::size_t n) {
                std::array<std::int32_t, kMostValues> found;
                own.find_bins(values, n, ranges[tensor].first, ranges[tensor].second,
                              static_cast<std::int32_t>(bins), found.data());
                std::int64_t* counts = part.data();
#pragma GCC unroll 4
                for (std::size_t i = 0; i < n; ++i) {
                  ++counts[static_cast<std::size_t>(found[i]) * kCopies + i % kCopies];
                }
              });
  }
  void merge(const Part& part, std::size_t tensor) {
    for (std::size_t i = 0; i < bins * kCopies; ++i) results[tensor][i / kCopies] += part[i];
  }

  const std::vector<Tensor>& tensors;
  const Kernels& kernels;
  const std::vector<Range>& ranges;
  std::size_t bins;
  std::vector<Histogram> results;
};

// Two 64-bit integers may differ by less than float64 resolves, so they are subtracted exactly.
template <class A, class B>
Difference compare_one(A a, B b, Tolerance tolerance) {
  const auto x = static_cast<double>(a);
  const auto y = static_cast<double>(b);
  if (!std::isfinite(x) || !std::isfinite(y)) return {0, x == y ? 0 : 1, x == y ? 1 : 0};
  double error = 0;
  if constexpr (std::is_integral_v<A> && std::is_integral_v<B>) {
    const std::uint64_t gap = static_cast<std::uint64_t>(a) - static_cast<std::uint64_t>(b);
    error =
        std::abs(x - y) < 0x1p32 ? static_cast<double>(std::min(gap, 0 - gap)) : std::abs(x - y);
  } else {
    error =
        static_cast<double>(std::abs(static_cast<long double>(a) - static_cast<long double>(b)));
  }
  if (error == 0) return {0, 0, x != 0 ? 1 : 0};
  const double relative = error / std::max(std::abs(x), std::abs(y));
  const bool beyond = error > tolerance.absolute + tolerance.relative * std::abs(y);
  return {beyond ? 1 : 0, 0, 1, error, relative, relative};
}

struct Comparer {
  using Part = Difference;
  static Part start(std::size_t /*tensor*/) { return {}; }
  void add(Part& part, std::size_t tensor, std::int64_t /*first*/, const std::byte* tiles,
           std::int64_t count) const {
    const DType dtype = tensors[tensor].dtype;
    as_numbers(dtype, tiles, [&](const auto* a) {
      as_numbers(tensors[tensor + 1].dtype, tiles + aligned(count * width(dtype)),
                 [&](const auto* b) { add(part, a, b, count); });
    });
  }
  void merge(const Part& part, std::size_t tensor) { join(results[tensor / 2], part); }

  template <class A, class B>
  void add(Part& part, const A* a, const B* b, std::int64_t count) const {
    in_pieces(count, [&](std::int64_t first, std::size_t n) {
      if constexpr (std::is_same_v<A, B> && std::is_same_v<A, float>) {
        join(part, kernels.floats.compare(a + first, b + first, n, tolerance));
      } else if constexpr (std::is_same_v<A, B> && std::is_same_v<A, double>) {
        join(part, kernels.doubles.compare(a + first, b + first, n, tolerance));
      } else {
        for (std::size_t i = 0; i < n; ++i) {
          join(part, compare_one((a + first)[i], (b + first)[i], tolerance));
        }
      }
    });
  }

  const std::vector<Tensor>& tensors;
  const Kernels& kernels;
  Tolerance tolerance;
  std::vector<Difference> results;
};

template <class Reducer>
auto reduce(Reducer reducer, const Settings& settings, bool pairs = false) {
  ReducingSink sink(reducer, pairs);
  stream(reducer.tensors, sink, settings);
  return std::move(reducer.results);
}

}  // namespace

std::vector<Summary> summarize(const std::vector<Tensor>& tensors, const Settings& settings) {
  return reduce(Summarizer{tensors, kernels_of(settings), std::vector<Summary>(tensors.size())},
                settings);
}

std::vector<Histogram> count_bins(const std::vector<Tensor>& tensors,
                                  const std::vector<Range>& ranges, std::int32_t bins,
                                  const Settings& settings) {
  if (bins < 1 || ranges.size() != tensors.size()) throw std::invalid_argument("bad bins");
  const auto size = static_cast<std::size_t>(bins);
  return reduce(BinCounter{tensors, kernels_of(settings), ranges, size,
                           std::vector<Histogram>(tensors.size(), Histogram(size))},
                settings);
}

std::vector<Difference> compare(const std::vector<Tensor>& tensors, Tolerance tolerance,
                                const Settings& settings) {
  return reduce(Comparer{tensors, kernels_of(settings), tolerance,
                         std::vector<Difference>(tensors.size() / 2)},
                settings, true);
}

}  // namespace binweights::core
