// Encodes float32 as scaled integers and as ggml's blocks, and measures what that loses.
#include <binweights/floats.hpp>

#include "variant.hpp"

namespace binweights::core::BINWEIGHTS_ISA {
namespace {

using simd::bit_cast;
using simd::convert;
using simd::F32;
using simd::I32;
using simd::kLanes;
using simd::load;
using simd::store;
using simd::U32;

constexpr std::int32_t kInfinity = 0x7F800000;
constexpr std::size_t kVectorsPerBlock = kBlockLength / kLanes;

// Halves go away from zero. Adding 0.5 itself would also carry the float just below a half.
I32 rounded(F32 x) {
  constexpr std::uint32_t kBelowHalf = 0x3EFFFFFF;
  return convert<I32>(x + bit_cast<F32>((bit_cast<U32>(x) & 0x80000000U) | kBelowHalf));
}

// The lanes must fit T.
template <class T>
simd::Vec<T> narrowed(I32 x) {
  if constexpr (simd::kBytes == 64) {
    return convert<simd::Vec<T>>(x);
  } else {
    return convert<simd::Vec<T>>(convert<simd::Vec<std::int16_t>>(x));
  }
}

struct LossLanes {
  void add(F32 x, F32 error) {
    largest = larger(largest, simd::magnitude_bits(error));
    signal += x * x;
    noise += error * error;
  }

  // The values were multiplied by `gain`.
  void report(Loss& loss, float gain = 1) const {
    const double square = static_cast<double>(gain) * gain;
    loss.largest = larger(loss.largest, bit_cast<float>(largest_lane(largest)) / gain);
    loss.signal += lane_sum(signal) / square;
    loss.noise += lane_sum(noise) / square;
  }

  I32 largest = {};  // As bits, whose maximum is one instruction.
  F32 signal = {};
  F32 noise = {};
};

// Lane i of the result is the largest of key(x) over block i, for kLanes blocks. Each round of
// zips halves both the number of vectors and the lanes that a block has in them.
template <std::size_t kStride = 1, class Key>
[[gnu::always_inline]] inline auto largest_of_blocks(const float* in, Key key) {
  if constexpr (kStride == kLanes) {
    auto most = key(load<F32>(in));
    for (std::size_t i = kLanes; i < kBlockLength; i += kLanes) {
      most = larger(most, key(load<F32>(in + i)));
    }
    return most;
  } else {
    const auto a = largest_of_blocks<2 * kStride>(in, key);
    const auto b = largest_of_blocks<2 * kStride>(in + kStride * kBlockLength, key);
    return larger(simd::zip<0>(a, b), simd::zip<1>(a, b));
  }
}

// For each of kLanes blocks, the first of its values of the largest magnitude.
F32 extremes_of_blocks(const float* in) {
  // As signed integers the positive floats come last, and as unsigned ones the negative.
  const I32 positive = largest_of_blocks(in, [](F32 x) { return bit_cast<I32>(x); });
  const U32 negative = largest_of_blocks(in, [](F32 x) { return bit_cast<U32>(x); });
  const auto other = bit_cast<I32>(negative ^ 0x80000000U);  // Below zero if there is none.
  I32 extremes = positive > other ? positive : bit_cast<I32>(negative);
  const I32 tied = positive == other;
  if (lane_sum(tied) == 0) return bit_cast<F32>(extremes);
  for (std::size_t block = 0; block < kLanes; ++block) {
    if (tied[block] == 0) continue;
    const float* x = in + block * kBlockLength;
    while ((load<std::int32_t>(x) & 0x7FFFFFFF) != positive[block]) ++x;
    extremes[block] = load<std::int32_t>(x);
  }
  return bit_cast<F32>(extremes);
}

// Encodes kLanes blocks, whose scales are worked out side by side.
template <DType kType>
[[gnu::always_inline]] inline bool encode_group(const float* in, std::byte* out, LossLanes& loss) {
  const F32 exact = kType == DType::kQ8_0
                        ? bit_cast<F32>(largest_of_blocks(in, simd::magnitude_bits)) / 127.0F
                        : extremes_of_blocks(in) / -8.0F;
  const simd::U16 half = simd::to_float16(exact);
  const F32 kept = simd::from_float16(half);
  if (largest_lane(simd::magnitude_bits(kept)) >= kInfinity) return false;
  // The inverse of a subnormal scale may be infinite. The gguf package then writes zero bits.
  const F32 inverse = 1.0F / exact;
  const I32 usable = simd::magnitude_bits(inverse) < kInfinity;
  std::uint16_t halves[kLanes];
  float scales[kLanes];
  float inverses[kLanes];
  float offsets[kLanes];
  store(halves, half);
  store(scales, kept);
  store(inverses, usable ? inverse : F32{});
  store(offsets, (usable | (exact == 0)) ? F32{} + 8.5F : F32{});
#pragma GCC unroll 1
  for (std::size_t block = 0; block < kLanes; ++block, in += kBlockLength, out += size_of(kType)) {
    store(out, halves[block]);
    I32 codes[kVectorsPerBlock];
    for (std::size_t i = 0; i < kVectorsPerBlock; ++i) {
      const auto x = load<F32>(in + i * kLanes);
      const F32 scaled = x * inverses[block];
      codes[i] = kType == DType::kQ8_0 ? rounded(scaled)
                                       : convert<I32>(smaller(scaled + offsets[block], F32{} + 15));
      const I32 level = kType == DType::kQ8_0 ? codes[i] : codes[i] - 8;
      loss.add(x, x - convert<F32>(level) * scales[block]);
    }
    constexpr std::size_t kStored = kType == DType::kQ8_0 ? kVectorsPerBlock : kVectorsPerBlock / 2;
    for (std::size_t i = 0; i < kStored; ++i) {
      if constexpr (kType == DType::kQ4_0) codes[i] |= codes[i + kStored] << 4;
      store(out + 2 + i * kLanes, narrowed<std::int8_t>(codes[i]));
    }
  }
  return true;
}

template <DType kType>
bool encode_groups(const float* in, std::size_t groups, std::byte* out, Loss& loss) {
  LossLanes lanes;
  for (; groups != 0; --groups, in += kLanes * kBlockLength, out += kLanes * size_of(kType)) {
    if (!encode_group<kType>(in, out, lanes)) return false;
  }
  lanes.report(loss);
  return true;
}

bool encode_blocks(DType dtype, const float* in, std::size_t count, std::byte* out, Loss& loss) {
  constexpr std::size_t kGroup = kLanes * kBlockLength;
  const auto encode =
      dtype == DType::kQ8_0 ? encode_groups<DType::kQ8_0> : encode_groups<DType::kQ4_0>;
  const std::size_t rest = count % kGroup;
  const std::size_t whole = count - rest;
  if (!encode(in, whole / kGroup, out, loss)) return false;
  if (rest == 0) return true;
  float padded[kGroup] = {};
  std::byte encoded[kLanes * size_of(DType::kQ8_0)];
  std::memcpy(padded, in + whole, rest * sizeof(float));
  if (!encode(padded, 1, encoded, loss)) return false;
  std::memcpy(out + bytes_for(dtype, whole), encoded, bytes_for(dtype, rest));
  return true;
}

// `count` is a multiple of kLanes.
template <class T, std::size_t kStep>
void encode_vectors(const float* in, std::size_t count, const Scaling scaling, std::byte* out,
                    Loss& loss) {
  constexpr std::size_t kBatch = 256;
  // Up to 127, a float32 quotient is within 2e-5 of the exact one.
  constexpr float kSafeRemainder = 0.4999F;
  const F32 shared = F32{} + *scaling.scales;
  const auto scale_at = [&](std::size_t i) {
    return kStep == 0 ? shared : load<F32>(scaling.scales + i);
  };
  LossLanes lanes;
  for (std::size_t first = 0; first < count; first += kBatch) {
    const std::size_t n = smaller(count - first, kBatch);
    std::int32_t codes[kBatch];
    I32 remainder = {};
    for (std::size_t i = 0; i < n; i += kLanes) {
      const F32 quotient = load<F32>(in + first + i) / scale_at(first + i);
      const I32 code = rounded(quotient);
      remainder = larger(remainder, simd::magnitude_bits(quotient - convert<F32>(code)));
      store(codes + i, code);
    }
    if (scaling.exact != nullptr && bit_cast<float>(largest_lane(remainder)) > kSafeRemainder) {
      for (std::size_t i = 0; i < n; ++i) {
        const double quotient = in[first + i] / scaling.exact[(first + i) * kStep];
        const double below_half = __builtin_copysign(0x1.fffffffffffffp-2, quotient);
        codes[i] = static_cast<std::int32_t>(quotient + below_half);
      }
    }
    for (std::size_t i = 0; i < n; i += kLanes) {
      const auto x = load<F32>(in + first + i);
      const auto code = load<I32>(codes + i);
      store(out + (first + i) * sizeof(T), narrowed<T>(code));
      lanes.add(x * scaling.gain, (x - convert<F32>(code) * scale_at(first + i)) * scaling.gain);
    }
  }
  lanes.report(loss, scaling.gain);
}

template <class T, std::size_t kStep>
void encode_integers(const float* in, std::size_t count, const Scaling& scaling, std::byte* out,
                     Loss& loss) {
  const std::size_t rest = count % kLanes;
  const std::size_t whole = count - rest;
  if (whole != 0) encode_vectors<T, kStep>(in, whole, scaling, out, loss);
  if (rest == 0) return;
  float values[kLanes];
  float scales[kLanes];
  double exact[kLanes];
  for (std::size_t i = 0; i < kLanes; ++i) {
    const std::size_t from = smaller(whole + i, count - 1);
    values[i] = i < rest ? in[from] : 0;
    scales[i] = scaling.scales[from * kStep];
    exact[i] = scaling.exact != nullptr ? scaling.exact[from * kStep] : scales[i];
  }
  std::byte encoded[kLanes * sizeof(T)];
  encode_vectors<T, 1>(values, kLanes, {scales, exact, true, scaling.gain}, encoded, loss);
  std::memcpy(out + whole * sizeof(T), encoded, rest * sizeof(T));
}

void encode_scaled(DType dtype, const float* in, std::size_t count, const Scaling& scaling,
                   std::byte* out, Loss& loss) {
  const bool stepping = scaling.stepping;
  const auto bytes = stepping ? encode_integers<std::int8_t, 1> : encode_integers<std::int8_t, 0>;
  const auto words = stepping ? encode_integers<std::int16_t, 1> : encode_integers<std::int16_t, 0>;
  (dtype == DType::kInt8 ? bytes : words)(in, count, scaling, out, loss);
}

// The loops from here on are free of branches, so that the compiler vectorises them.

std::int32_t magnitude_at(const void* x) { return load<std::int32_t>(x) & 0x7FFFFFFF; }

void raise_peaks(const float* in, std::size_t count, std::int32_t* peaks, bool stepping) {
  if (stepping) {
    for (std::size_t i = 0; i < count; ++i) peaks[i] = larger(peaks[i], magnitude_at(in + i));
    return;
  }
  std::int32_t peak = *peaks;
  for (std::size_t i = 0; i < count; ++i) peak = larger(peak, magnitude_at(in + i));
  *peaks = peak;
}

template <std::size_t kStep>
bool multiply_by(const std::byte* __restrict in, std::size_t count, const float* factors,
                 std::byte* __restrict out) {
  std::uint32_t overflowed = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const auto x = load<float>(in + i * 4);
    const float product = x * factors[i * kStep];
    store(out + i * 4, product);
    overflowed |=
        (magnitude_at(&product) == kInfinity ? 1 : 0) & (magnitude_at(&x) < kInfinity ? 1 : 0);
  }
  return overflowed == 0;
}

bool multiply(const std::byte* in, std::size_t count, const float* factors, bool stepping,
              std::byte* out) {
  return (stepping ? multiply_by<1> : multiply_by<0>)(in, count, factors, out);
}

void decode_blocks(DType dtype, const std::byte* in, std::size_t first, std::size_t count,
                   float* out) {
  const auto decode = dtype == DType::kQ8_0 ? floats::widen_block_range<DType::kQ8_0>
                                            : floats::widen_block_range<DType::kQ4_0>;
  decode(reinterpret_cast<const std::uint8_t*>(in), first, count, out);
}

}  // namespace

const QuantizingKernels kQuantizing = {encode_blocks, encode_scaled, raise_peaks, decode_blocks,
                                       multiply};

}  // namespace binweights::core::BINWEIGHTS_ISA
