// The conversions against the formats' definitions, worked out one value at a time.
#include <binweights/floats.hpp>
#include <cmath>
#include <random>

#include "check.hpp"
#include "sample.hpp"

namespace {

using namespace binweights;
using sample::Bytes;
using Floats = std::vector<float>;

std::mt19937 generator(1);  // NOLINT(bugprone-*): tests repeat.

Bytes noise(std::size_t size) {
  Bytes bytes(size);
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(generator());
  return bytes;
}

float ieee(int bits, int fraction_bits) {
  const int top = (1 << (15 - fraction_bits)) - 1;
  const int exponent = bits >> fraction_bits & top;
  const int fraction = bits & ((1 << fraction_bits) - 1);
  const int whole = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
  double value = std::ldexp(whole, std::max(exponent, 1) - top / 2 - fraction_bits);
  if (exponent == top) value = fraction == 0 ? INFINITY : NAN;
  return static_cast<float>(bits >> 15 == 0 ? value : -value);
}

bool same(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

// The whole of the file's first tensor, and ranges that start and end anywhere.
void converts_to(const sample::File& file, const Floats& expected) {
  const Bytes bytes = sample::build(file);
  const auto tensor = Reader::open(bytes.data(), bytes.size())->at(0);
  CHECK(tensor);
  for (int trial = 0; trial < 20; ++trial) {
    const std::size_t first = trial == 0 ? 0 : generator() % (expected.size() + 1);
    const std::size_t rest = expected.size() - first;
    Floats found(trial == 0 ? rest : generator() % (rest + 1));
    const Error error = to_floats(*tensor, first, found);
    CHECK(error == (kLittleEndian ? Error::kOk : Error::kBigEndianHost));
    if (kLittleEndian) CHECK(std::equal(found.begin(), found.end(), expected.data() + first, same));
  }
}

void every_half_widens(DType dtype, int fraction_bits) {
  Bytes data;
  Floats expected;
  for (std::uint16_t bits = 0; expected.size() < 65536; ++bits) {
    sample::append<std::uint16_t>(data, bits);
    expected.push_back(ieee(bits, fraction_bits));
  }
  converts_to({{{"a", dtype, {65536}, data}}}, expected);
  converts_to({{{"a", DType::kFloat32, {65536}, sample::of_floats(expected)}}}, expected);
}

void blocks_widen(DType dtype) {
  const Bytes data = noise(60 * size_of(dtype));
  Floats expected;
  for (std::size_t at = 0; at < data.size(); at += size_of(dtype)) {
    for (std::size_t i = 0; i < 32; ++i) {
      const int value = dtype == DType::kQ8_0 ? (data[at + 2 + i] ^ 128) - 128
                                              : (data[at + 2 + i % 16] >> i / 16 * 4 & 15) - 8;
      expected.push_back(static_cast<float>(value) * ieee(load_u16(&data[at]), 10));
    }
  }
  converts_to({{{"a", dtype, {20, 96}, data}}}, expected);
}

// Bit n of `varying` says whether the scales change along axis n.
void integers_widen(DType dtype, const std::vector<std::uint64_t>& shape, unsigned varying) {
  std::vector<std::uint64_t> scales_shape;
  std::size_t count = 1;
  std::size_t scales_count = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    scales_shape.push_back((varying >> axis & 1) != 0 ? shape[axis] : 1);
    count *= static_cast<std::size_t>(shape[axis]);
    scales_count *= static_cast<std::size_t>(scales_shape[axis]);
  }
  Floats scales(scales_count);
  for (float& scale : scales) scale = static_cast<float>(generator() % 100000 + 1) / 777;
  const Bytes data = noise(count * size_of(dtype));
  Floats plain;
  Floats scaled;
  for (std::size_t i = 0; i < count; ++i) {
    std::uint64_t at = 0;
    std::uint64_t stride = count;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      stride /= shape[axis];
      at = at * scales_shape[axis] + i / stride % scales_shape[axis];
    }
    plain.push_back(static_cast<float>(
        dtype == DType::kInt8 ? (data[i] ^ 128) - 128 : (load_u16(&data[2 * i]) ^ 32768) - 32768));
    scaled.push_back(plain.back() * scales[static_cast<std::size_t>(at)]);
  }
  converts_to({{{"a", dtype, shape, data, 1}},
               {{"s", DType::kFloat32, scales_shape, sample::of_floats(scales)}}},
              scaled);
  if (varying == 0) converts_to({{{"a", dtype, shape, data}}}, plain);
}

void rows_are_bounded() {
  const Bytes bytes = sample::build(sample::typical());
  const Reader reader = *Reader::open(bytes.data(), bytes.size());
  const Tensor w = *reader.find("w");
  Floats out(4, 9);
  CHECK(rows_to_floats(w, 2, 1, out) == Error::kOutOfRange);
  CHECK(rows_to_floats(w, 1, SIZE_MAX, out) == Error::kOutOfRange);
  CHECK(rows_to_floats(w, 0, 2, out) == Error::kBufferTooSmall);
  CHECK(to_floats(*reader.find("absent"), 0, out) == Error::kWrongDType);
  if (!kLittleEndian) return;
  CHECK(to_floats(w, 3, out) == Error::kOutOfRange);
  CHECK(to_floats(w, SIZE_MAX, out) == Error::kOutOfRange);
  CHECK(rows_to_floats(*reader.find("empty"), 0, 0, out) == Error::kOk);
  CHECK(out == Floats(4, 9));
  CHECK(rows_to_floats(w, 1, 1, out) == Error::kOk && out == Floats{-0.5F, -4, -12, 9});
  CHECK(rows_to_floats(*reader.find("count"), 0, 1, out) == Error::kOk && out[0] == 1165);
}

}  // namespace

int main() {
  every_half_widens(DType::kFloat16, 10);
  every_half_widens(DType::kBFloat16, 7);
  blocks_widen(DType::kQ8_0);
  blocks_widen(DType::kQ4_0);
  const std::vector<std::uint64_t> shapes[] = {{},        {37},         {3, 3, 3, 19},
                                               {2, 0, 3}, {5, 1, 4, 1}, {1, 2, 1, 35}};
  for (const DType dtype : {DType::kInt8, DType::kInt16}) {
    for (const auto& shape : shapes) {
      for (unsigned mask = 0; mask < 1U << shape.size(); ++mask) integers_widen(dtype, shape, mask);
    }
  }
  rows_are_bounded();
  return check::result();
}
