// The element types of a .bin.
#pragma once

#include <cstddef>
#include <cstdint>

namespace binweights {

// The numbers are part of the file format.
enum class DType : std::uint8_t {
  kBool = 0,
  kInt8 = 1,
  kUInt8 = 2,
  kInt16 = 3,
  kUInt16 = 4,
  kInt32 = 5,
  kUInt32 = 6,
  kInt64 = 7,
  kUInt64 = 8,
  kFloat16 = 9,
  kBFloat16 = 10,
  kFloat32 = 11,
  kFloat64 = 12,
  kComplex64 = 13,
  kComplex128 = 14,
  kQ8_0 = 15,
  kQ4_0 = 16,
  kFloat8E4M3Fn = 17,
  kFloat8E5M2 = 18,
  kFloat8E4M3Fnuz = 19,
  kFloat8E4M3B11Fnuz = 20,
  kFloat8E5M2Fnuz = 21,
  kFloat8E8M0Fnu = 22,
  kFloat4E2M1Fn = 23,
  kInt4 = 24,
  kUInt4 = 25,
  kInt2 = 26,
  kUInt2 = 27,
};

inline constexpr std::size_t kDTypeCount = 28;
inline constexpr std::size_t kBlockLength = 32;  // Values in one q8_0 or q4_0 block.

namespace detail {
inline constexpr std::uint8_t kUnitSizes[kDTypeCount] = {
    1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 8, 16, 34, 18, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
// clang-format off
inline constexpr const char* kDTypeNames[kDTypeCount] = {
    "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
    "float16", "bfloat16", "float32", "float64", "complex64", "complex128", "q8_0", "q4_0",
    "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2fnuz",
    "float8_e8m0fnu", "float4_e2m1fn", "int4", "uint4", "int2", "uint2"};
// clang-format on
}  // namespace detail

// NumPy's or ml_dtypes' name.
constexpr const char* name_of(DType dtype) noexcept {
  return detail::kDTypeNames[static_cast<std::size_t>(dtype)];
}

constexpr bool is_block(DType dtype) noexcept {
  return dtype == DType::kQ8_0 || dtype == DType::kQ4_0;
}

// Bytes in one element, or in one block of a block type.
constexpr std::size_t size_of(DType dtype) noexcept {
  return detail::kUnitSizes[static_cast<std::size_t>(dtype)];
}

// The width of the numbers that an element or block is made of.
constexpr std::size_t word_size(DType dtype) noexcept {
  if (is_block(dtype)) return 2;
  const bool complex = dtype == DType::kComplex64 || dtype == DType::kComplex128;
  return complex ? size_of(dtype) / 2 : size_of(dtype);
}

// Bytes that `count` values take.
constexpr std::uint64_t bytes_for(DType dtype, std::uint64_t count) noexcept {
  return (is_block(dtype) ? count / kBlockLength : count) * size_of(dtype);
}

// Element types that C++17 lacks. A stored bool is a byte, and any byte but 0 is true.
struct Bool {
  std::uint8_t byte;
  constexpr explicit operator bool() const noexcept { return byte != 0; }
};
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

// Maps a C++ type to its DType; other types do not compile.
// clang-format off
template <class T> struct DTypeOf;
template <DType D> struct DTypeTag { static constexpr DType value = D; };
template <> struct DTypeOf<Bool> : DTypeTag<DType::kBool> {};
template <> struct DTypeOf<std::int8_t> : DTypeTag<DType::kInt8> {};
template <> struct DTypeOf<std::uint8_t> : DTypeTag<DType::kUInt8> {};
template <> struct DTypeOf<std::int16_t> : DTypeTag<DType::kInt16> {};
template <> struct DTypeOf<std::uint16_t> : DTypeTag<DType::kUInt16> {};
template <> struct DTypeOf<std::int32_t> : DTypeTag<DType::kInt32> {};
template <> struct DTypeOf<std::uint32_t> : DTypeTag<DType::kUInt32> {};
template <> struct DTypeOf<std::int64_t> : DTypeTag<DType::kInt64> {};
template <> struct DTypeOf<std::uint64_t> : DTypeTag<DType::kUInt64> {};
template <> struct DTypeOf<Float16> : DTypeTag<DType::kFloat16> {};
template <> struct DTypeOf<BFloat16> : DTypeTag<DType::kBFloat16> {};
template <> struct DTypeOf<float> : DTypeTag<DType::kFloat32> {};
template <> struct DTypeOf<double> : DTypeTag<DType::kFloat64> {};
// clang-format on

}  // namespace binweights
