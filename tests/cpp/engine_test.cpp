// Each instruction set's kernels against scalar definitions, and the engine with tiny tiles.
#include <algorithm>
#include <binweights/crc32c.hpp>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>
#include <numeric>
#include <random>

#include "check.hpp"
#include "core/memory_sink.hpp"
#include "core/os.hpp"
#include "core/reductions.hpp"
#include "core/write.hpp"

namespace {

using namespace binweights;
using namespace binweights::core;
using Bytes = std::vector<std::byte>;
using Floats = std::vector<float>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr std::size_t kCounts[] = {1, 3, 15, 16, 17, 63, 100, 513, 1100};

std::size_t below(std::size_t limit) {
  static std::mt19937 generator(1);  // NOLINT(bugprone-random-generator-seed): to be repeatable.
  return generator() % limit;
}

std::int64_t between(std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(below(static_cast<std::size_t>(high - low + 1)));
}

// Coarse ones give many ties.
Floats random_floats(std::size_t count) {
  const std::int64_t levels = below(2) == 0 ? 254 : 1 << 23;
  Floats values(count);
  for (float& x : values) {
    x = static_cast<float>(between(-levels, levels)) * 127.0F / static_cast<float>(levels);
  }
  return values;
}

template <class T>
Bytes bytes_in(const std::vector<T>& values) {
  const auto* first = reinterpret_cast<const std::byte*>(values.data());
  return {first, first + values.size() * sizeof(T)};
}

bool close(double found, double expected, double tolerance = 1e-4) {
  return std::abs(found - expected) <= tolerance * std::abs(expected) + 1e-12;
}

// A 16-bit float with this many bits of fraction: 10 for float16, 7 for bfloat16.
struct Half {
  int fraction;

  int least_exponent() const { return 2 - (1 << (14 - fraction)); }
  unsigned infinity() const { return 0x7FFFU >> fraction << fraction; }

  double value(unsigned bits) const {
    const int exponent = static_cast<int>((bits & 0x7FFF) >> fraction);
    const unsigned digits = (bits & ((1U << fraction) - 1)) | (exponent > 0 ? 1U << fraction : 0);
    const double size = std::ldexp(digits, least_exponent() + std::max(exponent - 1, 0) - fraction);
    return (bits & 0x8000) != 0 ? -size : size;
  }

  std::uint16_t nearest(double x) const {
    const int exponent = std::max(x == 0 ? -999 : std::ilogb(x), least_exponent());
    const auto digits = std::llrint(std::ldexp(std::abs(x), fraction - exponent));
    const auto bits = digits + (static_cast<long long>(exponent - least_exponent()) << fraction);
    return static_cast<std::uint16_t>(std::min<long long>(bits, infinity()) |
                                      (std::signbit(x) ? 0x8000 : 0));
  }
};

constexpr Half kFloat16 = {10};

// What a quantiser must give.
struct Encoded {
  void add(float x, float kept) {
    real.push_back(kept);
    loss.largest = std::max(loss.largest, std::abs(x - kept));
    loss.signal += static_cast<double>(x) * x;
    loss.noise += static_cast<double>(x - kept) * (x - kept);
  }
  void put(int value, std::int64_t size) {
    for (std::int64_t i = 0; i < size; ++i) {
      bytes.push_back(static_cast<std::byte>(static_cast<unsigned>(value) >> (8 * i) & 0xFF));
    }
  }
  bool loses(const Loss& found) const {
    return found.largest == loss.largest && close(found.signal, loss.signal) &&
           close(found.noise, loss.noise);
  }

  Bytes bytes;
  Floats real;
  Loss loss;
};

Encoded as_blocks(DType dtype, const Floats& values) {
  Encoded result;
  for (const float* x = values.data(); x != values.data() + values.size(); x += 32) {
    const float extreme =
        *std::max_element(x, x + 32, [](float a, float b) { return std::abs(a) < std::abs(b); });
    const bool wide = dtype == DType::kQ8_0;
    const float scale = wide ? std::abs(extreme) / 127 : extreme / -8;
    const float inverse = scale == 0 ? 0 : 1 / scale;
    const auto kept = static_cast<float>(kFloat16.value(kFloat16.nearest(scale)));
    result.put(kFloat16.nearest(scale), 2);
    int codes[32];
    for (int i = 0; i < 32; ++i) {
      codes[i] = wide ? static_cast<int>(std::round(x[i] * inverse))
                      : std::min(15, static_cast<int>(x[i] * inverse + 8.5F));
      result.add(x[i], static_cast<float>(wide ? codes[i] : codes[i] - 8) * kept);
    }
    for (int i = 0; i < (wide ? 32 : 16); ++i) {
      result.put(wide ? codes[i] : codes[i] | codes[i + 16] << 4, 1);
    }
  }
  return result;
}

template <class ScaleOf>
Encoded as_integers(DType dtype, const Floats& values, ScaleOf scale_of) {
  Encoded result;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto code = static_cast<int>(std::round(values[i] / scale_of(i)));
    result.put(code, width(dtype));
    result.add(values[i], static_cast<float>(code) * static_cast<float>(scale_of(i)));
  }
  return result;
}

template <class To, class From>
std::pair<std::vector<To>, CastCounts> cast(const Kernels& kernels, DType from, DType to,
                                            const std::vector<From>& values) {
  std::vector<To> result(values.size());
  const CastCounts counts = kernels.find_cast(from, to)(
      bytes_in(values).data(), reinterpret_cast<std::byte*>(result.data()), values.size());
  return {result, counts};
}

// Every finite value widens exactly; it, the tie above it and the tie's neighbours narrow rightly.
void test_half_casts(const Kernels& kernels, DType dtype, Half half) {
  std::vector<std::uint16_t> all;
  Floats exact;
  Floats floats;
  std::vector<double> doubles;
  for (unsigned size = 0; size < half.infinity(); ++size) {
    const unsigned bits = size | (below(2) == 0 ? 0x8000 : 0);
    all.push_back(static_cast<std::uint16_t>(bits));
    exact.push_back(static_cast<float>(half.value(bits)));
    const double tie = (half.value(bits) + half.value(bits + 1)) / 2;
    const auto near = static_cast<float>(tie);
    floats.insert(floats.end(),
                  {exact.back(), near, std::nextafter(near, below(2) ? 0 : 2 * near)});
    doubles.push_back(std::nextafter(tie, below(2) ? 0 : 2 * tie));
  }
  CHECK(bytes_in(cast<float>(kernels, dtype, DType::kFloat32, all).first) == bytes_in(exact));
  const auto narrows = [&](DType from, const auto& values) {
    const auto [found, counts] = cast<std::uint16_t>(kernels, from, dtype, values);
    std::vector<std::uint16_t> expected;
    CastCounts counted;
    for (const double x : values) {
      const unsigned size = expected.emplace_back(half.nearest(x)) & 0x7FFFU;
      counted.refused += size == half.infinity() ? 1 : 0;
      counted.flushed += size == 0 && x != 0 ? 1 : 0;
    }
    return found == expected && counts.refused == counted.refused &&
           counts.flushed == counted.flushed;
  };
  CHECK(narrows(DType::kFloat32, floats));
  CHECK(narrows(DType::kFloat64, doubles));
}

// Whether T has this value, which a long double holds exactly wherever the tests run.
template <class T>
bool holds(long double x) {
  return x >= std::numeric_limits<T>::lowest() && x <= std::numeric_limits<T>::max() &&
         static_cast<long double>(static_cast<T>(x)) == x;
}

template <class From, class To>
void test_exact_cast(const Kernels& kernels) {
  if constexpr (!std::is_same_v<From, To>) {
    constexpr bool kRounds = std::is_floating_point_v<From> && std::is_floating_point_v<To>;
    for (const long double x : {0.0L, 1.0L, -1.0L, 0.5L, 127.0L, 128.0L, -129.0L, 256.0L, 32768.0L,
                                65536.0L, 16777217.0L, 0x1p31L, 0x1p32L, -0x1p53L, 0x1p63L}) {
      if (!holds<From>(x)) continue;
      std::vector<From> values(37, From{1});
      const std::size_t place = below(values.size());
      values[place] = static_cast<From>(x);
      const auto [found, counts] =
          cast<To>(kernels, DTypeOf<From>::value, DTypeOf<To>::value, values);
      if (CHECK((counts.refused == 0) == (kRounds || holds<To>(x))) && counts.refused == 0) {
        CHECK(found[place] == static_cast<To>(x));
      }
    }
  }
}

template <class... Types>
struct AllPairs {
  template <class From>
  static void row(const Kernels& kernels) {
    (test_exact_cast<From, Types>(kernels), ...);
  }
  static void test(const Kernels& kernels) { (row<Types>(kernels), ...); }
};

void test_weaving(const Kernels& kernels, std::size_t size, std::size_t rows, std::size_t length) {
  Bytes apart(rows * length * size);
  for (std::byte& byte : apart) byte = static_cast<std::byte>(below(256));
  Bytes woven(apart.size());
  for (std::size_t i = 0; i < rows * length; ++i) {
    std::memcpy(&woven[(i % length * rows + i / length) * size], &apart[i * size], size);
  }
  const auto stride = static_cast<std::int64_t>(length * size);
  Bytes out(apart.size());
  kernels.weave({apart.data(), out.data(), true, stride, rows, length, size});
  CHECK(out == woven);
  kernels.weave({woven.data(), out.data(), false, stride, rows, length, size});
  CHECK(out == apart);
}

void test_moves(const Kernels& kernels, std::size_t size) {
  for (const std::size_t length : kCounts) {
    for (const std::size_t rows : {2, 3, 4}) test_weaving(kernels, size, rows, length);
  }
  for (int round = 0; round < 20; ++round) {
    const std::size_t rows = 2 + below(40);
    const std::size_t columns = 2 + below(40);
    Bytes in(rows * columns * size);
    for (std::byte& byte : in) byte = static_cast<std::byte>(below(256));
    Bytes expected(in.size());
    Dims in_rows(rows);
    Dims out_rows(columns);
    for (std::size_t i = 0; i < rows * columns; ++i) {
      in_rows[i / columns] = static_cast<std::int64_t>(i / columns * columns * size);
      out_rows[i % columns] = static_cast<std::int64_t>(i % columns * rows * size);
      std::memcpy(&expected[(i % columns * rows + i / columns) * size], &in[i * size], size);
    }
    Bytes out(in.size());
    kernels.transpose(
        {in.data(), out.data(), in_rows.data(), out_rows.data(), rows, columns, size});
    CHECK(out == expected);
    kernels.swap_bytes(out.data(), rows * columns, size);
    for (std::size_t i = 0; i < in.size(); i += size) {
      std::reverse(expected.data() + i, expected.data() + i + size);
    }
    CHECK(out == expected);
  }
}

void test_blocks(const QuantizingKernels& kernels, DType dtype) {
  for (const std::size_t blocks : {1, 3, 16, 37}) {
    Floats values = random_floats(blocks * 32);
    for (std::size_t i = 0; i < values.size(); i += 11) values[i] = below(2) == 0 ? 127 : -127;
    if (blocks > 1) std::fill_n(values.begin() + 32, 32, 0.0F);
    const Encoded expected = as_blocks(dtype, values);
    Bytes out(expected.bytes.size());
    Loss loss;
    CHECK(kernels.encode_blocks(dtype, values.data(), values.size(), out.data(), loss));
    CHECK(out == expected.bytes && expected.loses(loss));
    const std::size_t first = below(values.size());
    Floats real(1 + below(values.size() - first));
    kernels.decode_blocks(dtype, out.data(), first, real.size(), real.data());
    CHECK(std::equal(real.begin(), real.end(), expected.real.data() + first));
    for (const float bad : {kNan, -kNan, kInfinity, -kInfinity, 1e7F}) {
      values[first] = bad;
      CHECK(!kernels.encode_blocks(dtype, values.data(), values.size(), out.data(), loss));
    }
  }
}

void test_scaling(const QuantizingKernels& kernels, std::size_t count, bool stepping) {
  Floats values = random_floats(count);
  const std::size_t step = stepping ? 1 : 0;
  for (const DType dtype : {DType::kInt8, DType::kInt16}) {
    std::vector<double> scales(stepping ? count : 1);
    const bool exact = dtype == DType::kInt16;
    for (double& scale : scales) {
      const auto choice = static_cast<int>(below(3));
      scale = exact ? std::ldexp(1.0, -4 * choice) : 1 + choice / 3.0;
    }
    const Encoded expected = as_integers(dtype, values, [&](auto i) { return scales[i * step]; });
    Bytes out(expected.bytes.size());
    Loss loss;
    const Floats rounded(scales.begin(), scales.end());
    const Scaling scaling = {rounded.data(), exact ? nullptr : scales.data(), stepping, 0.25F};
    kernels.encode_scaled(dtype, values.data(), count, scaling, out.data(), loss);
    CHECK(out == expected.bytes && expected.loses(loss));
  }

  Floats factors = random_floats(stepping ? count : 1);
  Floats products(count);
  Floats peaks(factors.size(), 50);
  std::vector<std::int32_t> bits(peaks.size(), 0x42480000);  // 50
  for (std::size_t i = 0; i < count; ++i) {
    products[i] = values[i] * factors[i * step];
    peaks[i * step] = std::max(peaks[i * step], std::abs(values[i]));
  }
  kernels.raise_peaks(values.data(), count, bits.data(), stepping);
  CHECK(bytes_in(bits) == bytes_in(peaks));
  Bytes out(4 * count);
  CHECK(kernels.multiply(bytes_in(values).data(), count, factors.data(), stepping, out.data()));
  CHECK(out == bytes_in(products));
  values.back() = factors.back() = 1e30F;
  CHECK(!kernels.multiply(bytes_in(values).data(), count, factors.data(), stepping, out.data()));
}

template <class T>
bool summarizes(const Summary& found, const std::vector<T>& values) {
  std::vector<double> finite;
  std::copy_if(values.begin(), values.end(), std::back_inserter(finite),
               [](T x) { return std::isfinite(x); });
  const auto count = [&](auto test) { return std::count_if(values.begin(), values.end(), test); };
  if (found.finite != static_cast<std::int64_t>(finite.size()) ||
      found.zeros != count([](T x) { return x == 0; }) ||
      found.nans != count([](T x) { return std::isnan(x); }) ||
      found.infinities != count([](T x) { return std::isinf(x); })) {
    return false;
  }
  if (finite.empty()) return true;
  const double mean =
      std::accumulate(finite.begin(), finite.end(), 0.0) / static_cast<double>(finite.size());
  double squares = 0;
  for (const double x : finite) squares += (x - mean) * (x - mean);
  const auto [low, high] = std::minmax_element(finite.begin(), finite.end());
  return found.low == *low && found.high == *high && close(found.mean, mean, 1e-9) &&
         close(found.squares, squares, 1e-9);
}

constexpr Tolerance kTolerance = {0.5, 8};

template <class T>
bool compares(const Difference& found, const std::vector<T>& a, const std::vector<T>& b) {
  Difference expected;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i]) {
      expected.counted += a[i] != 0 ? 1 : 0;
    } else if (!std::isfinite(a[i]) || !std::isfinite(b[i])) {
      ++expected.invalid;
    } else {
      const T error = std::abs(a[i] - b[i]);
      const double relative = error / std::max(std::abs(a[i]), std::abs(b[i]));
      ++expected.counted;
      expected.beyond += error > T{kTolerance.absolute} + T{kTolerance.relative} * std::abs(b[i]);
      expected.largest = std::max<double>(expected.largest, error);
      expected.largest_relative = std::max(expected.largest_relative, relative);
      expected.relative_sum += relative;
    }
  }
  return found.beyond == expected.beyond && found.invalid == expected.invalid &&
         found.counted == expected.counted && found.largest == expected.largest &&
         found.largest_relative == expected.largest_relative &&
         close(found.relative_sum, expected.relative_sum);
}

// Of 16 over [-64, 64].
std::int32_t bin_of(double x) {
  return std::abs(x) <= 64 ? std::min(static_cast<std::int32_t>((x + 64) / 8), 15) : 16;
}

template <class T>
void test_reductions(const ReducingKernels<T>& kernels, std::size_t count) {
  const auto with_oddities = [&] {
    const Floats floats = random_floats(count);
    std::vector<T> values(floats.begin(), floats.end());
    constexpr float kOddities[] = {0, kNan, kInfinity, -kInfinity, 64};
    for (T& x : values) x = below(3) == 0 ? kOddities[below(5)] : x;
    return values;
  };
  const std::vector<T> a = with_oddities();
  const std::vector<T> b = with_oddities();
  CHECK(summarizes(kernels.summarize(a.data(), count), a));
  CHECK(compares(kernels.compare(a.data(), b.data(), count, kTolerance), a, b));
  std::vector<std::int32_t> bins(count);
  kernels.find_bins(a.data(), count, -64, 64, 16, bins.data());
  CHECK(std::equal(a.begin(), a.end(), bins.begin(),
                   [](T x, std::int32_t bin) { return bin_of(x) == bin; }));
}

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

File temporary_file() { return {std::tmpfile(), std::fclose}; }

// A random matrix, stored by rows or by columns, in memory or in a file with a checksum.
struct Matrix {
  Matrix(std::int64_t rows, std::int64_t columns)
      : values(random_floats(static_cast<std::size_t>(rows * columns))) {
    View view;
    view.dtype = DType::kFloat32;
    view.start = {0, 0};
    view.shape = {rows, columns};
    view.strides = below(2) == 0 ? Dims{4 * columns, 4} : Dims{4, 4 * rows};
    const std::int64_t size = 4 * rows * columns;
    stored.resize(static_cast<std::size_t>(size));
    for (std::int64_t i = 0; i < rows * columns; ++i) {
      const std::int64_t offset = i / columns * view.strides[0] + i % columns * view.strides[1];
      std::memcpy(stored.data() + offset, values.data() + i, 4);
    }
    if (below(2) == 0) {
      view.memory = {stored.data(), 0, size, nullptr};
    } else {
      view.fd = fileno(file.get());
      view.checksum = {0, size, crc32c(stored.data(), stored.size())};
      os::write_at(view.fd, stored.data(), size, 0);
    }
    tensor = {DType::kFloat32, DType::kFloat32, view.shape, {view}};
  }

  Floats values;
  Bytes stored;
  File file = temporary_file();
  Tensor tensor;
};

Settings tiny_settings(const Kernels& kernels) {
  return {static_cast<int>(between(1, 4)),
          between(512, 32768),
          between(128, 4096),
          between(64, 2048),
          &kernels,
          nullptr};
}

template <class Error, class Action>
std::optional<Error> thrown_by(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

void test_writing(const Settings& settings) {
  const auto columns = static_cast<std::size_t>(32 * between(1, 3));
  const Dims shape = {between(1, 40), static_cast<std::int64_t>(columns)};
  const Matrix plain(between(1, 50), between(1, 50));
  const Matrix x(shape[0], shape[1]);
  const std::int64_t axis = between(0, 1);
  const auto channel = [&](std::size_t i) { return axis == 0 ? i / columns : i % columns; };
  std::vector<double> scales(channel(x.values.size() - 1) + 1, 5e-7 / 127);
  for (std::size_t i = 0; i < x.values.size(); ++i) {
    scales[channel(i)] = std::max(scales[channel(i)], std::abs(x.values[i]) / 127.0);
  }
  const Encoded integers =
      as_integers(DType::kInt8, x.values, [&](auto i) { return scales[channel(i)]; });
  const DType block_type = below(2) == 0 ? DType::kQ8_0 : DType::kQ4_0;
  const Encoded blocks = as_blocks(block_type, x.values);
  const Bytes expected[] = {integers.bytes, bytes_in(plain.values), blocks.bytes};

  std::vector<Tensor> tensors = {x.tensor, plain.tensor, x.tensor};
  const Dims offsets = {3, 4000, 16001};
  const File file = temporary_file();
  const int fd = fileno(file.get());
  const Written written =
      write(tensors, {{0, DType::kInt8, shape, {axis}}, {2, block_type, shape, {}}},
            {fd, offsets, below(2) == 0}, settings);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    Bytes found(expected[i].size());
    os::read_at(fd, found.data(), static_cast<std::int64_t>(found.size()), offsets[i]);
    CHECK(found == expected[i] && written.crcs[i] == crc32c(found.data(), found.size()));
  }
  CHECK(written.quantized[0].scales == Floats(scales.begin(), scales.end()));
  CHECK(integers.loses(written.quantized[0].loss) && blocks.loses(written.quantized[1].loss));

  // Both are read back as real values.
  View view;
  view.fd = fd;
  view.start = {0, 0};
  view.shape = shape;
  view.strides = {shape[1], 1};
  tensors.assign(2, {DType::kFloat32, DType::kFloat32, shape, {view}});
  Axes axes;
  axes.push_back({shape[0], shape[1], 1 - axis});
  axes.push_back({shape[1], 1, axis});
  const Bytes factors = bytes_in(written.quantized[0].scales);
  const Memory memory = {factors.data(), 0, static_cast<std::int64_t>(factors.size()), nullptr};
  tensors[0].views[0].dtype = DType::kInt8;
  tensors[0].views[0].offset = offsets[0];
  tensors[0].views[0].factors = {{memory, offsets[0], {axes, 0, 1}}};
  tensors[1].views[0].dtype = block_type;
  tensors[1].views[0].blocks_at = offsets[2];
  std::vector<Bytes> real(2, Bytes(4 * x.values.size()));
  MemorySink sink({real[0].data(), real[1].data()});
  stream(tensors, sink, settings);
  CHECK(real[0] == bytes_in(integers.real) && real[1] == bytes_in(blocks.real));
}

void test_reading(const Settings& settings) {
  const Matrix a(between(1, 60), between(1, 60));
  const Matrix b(a.tensor.grid[0], a.tensor.grid[1]);
  std::vector<Tensor> tensors = {a.tensor, b.tensor};
  const std::vector<Summary> summaries = summarize(tensors, settings);
  CHECK(summarizes(summaries[0], a.values) && summarizes(summaries[1], b.values));
  CHECK(compares(compare(tensors, kTolerance, settings)[0], a.values, b.values));
  Histogram counts(17);
  for (const float x : a.values) ++counts[static_cast<std::size_t>(bin_of(x))];
  counts.pop_back();
  CHECK(count_bins({a.tensor}, {{-64, 64}}, 16, settings)[0] == counts);

  tensors[1].dtype = DType::kFloat16;
  std::vector<std::uint16_t> halves;
  halves.reserve(b.values.size());
  for (const float x : b.values) halves.push_back(kFloat16.nearest(x));
  Bytes first(a.stored.size());
  Bytes second(b.stored.size() / 2);
  MemorySink sink({first.data(), second.data()});
  stream(tensors, sink, settings);
  CHECK(first == bytes_in(a.values) && second == bytes_in(halves));
}

// The last value is in the same place by rows and by columns.
void test_failures(const Settings& settings) {
  Matrix x(between(1, 40), 64);
  const View& view = x.tensor.views[0];
  const std::int64_t last = product(view.shape) - 1;
  std::memcpy(x.stored.data() + 4 * last, &kNan, 4);
  if (view.fd >= 0) os::write_at(view.fd, &kNan, 4, 4 * last);
  for (const DType dtype : {DType::kInt16, DType::kQ8_0}) {
    std::vector<Tensor> tensors = {x.tensor};
    const auto quantize = [&] {
      write(tensors, {{0, dtype, view.shape, {}, true}}, {-1, Dims{0}, false}, settings);
    };
    if (view.checksum) {
      CHECK(thrown_by<ChecksumError>(quantize));
    } else {
      const auto error = thrown_by<QuantizeError>(quantize);
      CHECK(error && error->element == last && std::isnan(error->value));
    }
  }
  if (view.fd >= 0) return;
  x.tensor.views[0].memory.end -= 1;
  CHECK(thrown_by<std::invalid_argument>([&] { summarize({x.tensor}, settings); }));
}

}  // namespace

int main() {
  for (const Kernels* kernels : available_kernels()) {
    std::printf("%s\n", kernels->name);
    test_half_casts(*kernels, DType::kFloat16, kFloat16);
    test_half_casts(*kernels, DType::kBFloat16, {7});
    AllPairs<std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t, std::uint32_t,
             std::int64_t, std::uint64_t, float, double>::test(*kernels);
    for (const std::size_t size : {1, 2, 4, 8}) test_moves(*kernels, size);
    test_blocks(kernels->quantizing, DType::kQ8_0);
    test_blocks(kernels->quantizing, DType::kQ4_0);
    for (const std::size_t count : kCounts) {
      test_scaling(kernels->quantizing, count, false);
      test_scaling(kernels->quantizing, count, true);
      test_reductions(kernels->floats, count);
      test_reductions(kernels->doubles, count);
    }
    for (int round = 0; round < 25; ++round) {
      test_writing(tiny_settings(*kernels));
      test_reading(tiny_settings(*kernels));
      test_failures(tiny_settings(*kernels));
    }
  }
  return check::result();
}
