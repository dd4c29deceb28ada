#include <binweights/c_api.cpp>  // NOLINT(bugprone-suspicious-include): this is how it ships.
#include <set>

#include "check.hpp"
#include "sample.hpp"

namespace {

using binweights::kLittleEndian;
using Text = std::string_view;

// The numbers are a promise, in both languages.
void codes_are_stable() {
  const struct {
    int number;
    bw_error c;
    Error cpp;
  } errors[] = {
      {0, BW_OK, Error::kOk},
      {1, BW_TRUNCATED, Error::kTruncated},
      {2, BW_NOT_BINWEIGHTS, Error::kNotBinweights},
      {3, BW_UNSUPPORTED_VERSION, Error::kUnsupportedVersion},
      {4, BW_HEADER_CHECKSUM, Error::kHeaderChecksum},
      {5, BW_INDEX_CHECKSUM, Error::kIndexChecksum},
      {6, BW_TENSOR_CHECKSUM, Error::kTensorChecksum},
      {7, BW_TRAILING_BYTES, Error::kTrailingBytes},
      {8, BW_BAD_HEADER, Error::kBadHeader},
      {9, BW_BAD_LAYOUT, Error::kBadLayout},
      {10, BW_BAD_NAME, Error::kBadName},
      {11, BW_BAD_DTYPE, Error::kBadDType},
      {12, BW_BAD_SHAPE, Error::kBadShape},
      {13, BW_BAD_SCALES, Error::kBadScales},
      {14, BW_BAD_PADDING, Error::kBadPadding},
      {32, BW_NO_SUCH_TENSOR, Error::kNoSuchTensor},
      {33, BW_NO_SUCH_KEY, Error::kNoSuchKey},
      {34, BW_WRONG_DTYPE, Error::kWrongDType},
      {35, BW_MISALIGNED, Error::kMisaligned},
      {36, BW_BIG_ENDIAN_HOST, Error::kBigEndianHost},
      {38, BW_WRONG_SHAPE, Error::kWrongShape},
      {39, BW_NO_SCALES, Error::kNoScales},
      {40, BW_OUT_OF_RANGE, Error::kOutOfRange},
      {41, BW_BUFFER_TOO_SMALL, Error::kBufferTooSmall},
  };
  std::set<Text> texts = {bw_describe(-1), bw_describe(256), bw_describe(31)};
  for (const auto& error : errors) {
    CHECK(error.c == error.number && static_cast<int>(error.cpp) == error.number);
    CHECK(texts.insert(bw_describe(error.c)).second);
  }
  CHECK(texts.size() == std::size(errors) + 1);

  const std::pair<bw_dtype, Text> dtypes[] = {
      {BW_BOOL, "bool"},       {BW_INT8, "int8"},           {BW_UINT8, "uint8"},
      {BW_INT16, "int16"},     {BW_UINT16, "uint16"},       {BW_INT32, "int32"},
      {BW_UINT32, "uint32"},   {BW_INT64, "int64"},         {BW_UINT64, "uint64"},
      {BW_FLOAT16, "float16"}, {BW_BFLOAT16, "bfloat16"},   {BW_FLOAT32, "float32"},
      {BW_FLOAT64, "float64"}, {BW_COMPLEX64, "complex64"}, {BW_COMPLEX128, "complex128"},
      {BW_Q8_0, "q8_0"},       {BW_Q4_0, "q4_0"},           {-1, "unknown"},
      {28, "unknown"}};
  for (const auto& [dtype, name] : dtypes) CHECK(bw_dtype_name(dtype) == name);
}

void a_file_is_read() {
  const sample::Bytes bytes = sample::build(sample::typical());
  bw_reader reader;
  bw_tensor tensor;
  bw_error error = -1;
  CHECK(bw_open(&reader, bytes.data(), bytes.size(), BW_CHECK_EVERYTHING) == BW_OK);
  CHECK(bw_count(&reader) == 4 && bw_id(&reader) == 0x0123456789ABCDEF);
  CHECK(bw_at(&reader, 1, &tensor) == BW_OK && Text(tensor.name) == "bias");
  CHECK(tensor.dtype == BW_FLOAT32 && tensor.rank == 1 && tensor.nbytes == 8);
  CHECK(tensor.bytes == &bytes[80] && bw_length(&tensor, 0) == 2 && bw_length(&tensor, 1) == 0);
  CHECK(bw_values(&tensor, BW_FLOAT32, &error) == (kLittleEndian ? tensor.bytes : nullptr));
  CHECK(error == (kLittleEndian ? BW_OK : BW_BIG_ENDIAN_HOST));
  CHECK(bw_values(&tensor, BW_INT32, &error) == nullptr && error == BW_WRONG_DTYPE);
  CHECK(bw_values(&tensor, 256 + BW_FLOAT32, nullptr) == nullptr);
  CHECK(bw_scales(&tensor, &tensor) == BW_NO_SCALES);
  CHECK(bw_find(&reader, "x", &tensor) == BW_NO_SUCH_TENSOR && tensor.bytes == nullptr);
  CHECK(Text(tensor.name).empty() && tensor.nbytes == 0);

  const uint64_t shape[] = {BW_ANY_LENGTH, 3};
  CHECK(bw_find_as(&reader, "x", BW_INT8, shape, 2, &tensor) == BW_NO_SUCH_TENSOR);
  CHECK(bw_find_as(&reader, "w", BW_INT8, shape, 1, &tensor) == BW_WRONG_SHAPE);
  CHECK(bw_find_as(&reader, "w", 256 + BW_INT8, shape, 2, &tensor) == BW_WRONG_DTYPE);
  CHECK(bw_find_as(&reader, "w", BW_INT8, shape, 2, &tensor) == BW_OK);
  float out[3] = {};
  CHECK(bw_rows_to_floats(&tensor, 1, 1, out, 2) == BW_BUFFER_TOO_SMALL);
  if (kLittleEndian) {
    CHECK(bw_rows_to_floats(&tensor, 1, 1, out, 3) == BW_OK && out[2] == -12);
    CHECK(bw_to_floats(&tensor, 1, 2, out) == BW_OK && out[0] == 4 && out[1] == 12);
  }
  CHECK(bw_scales(&tensor, &tensor) == BW_OK && tensor.bytes == &bytes[112]);

  const char* text = nullptr;
  size_t size = 0;
  CHECK(bw_metadata(&reader, "labels", &text) == BW_OK && Text(text) == "cat\r\n\ndog\n");
  CHECK(bw_metadata(&reader, "x", &text) == BW_NO_SUCH_KEY && Text(text).empty());
  CHECK(bw_label(&reader, 2, &text, &size) == BW_OK && Text(text, size) == "dog");
  CHECK(bw_label(&reader, 3, &text, &size) == BW_OUT_OF_RANGE && size == 0);
}

void damage_is_refused() {
  sample::Bytes bytes = sample::build(sample::typical());
  bytes[64] ^= 1;
  bw_reader reader;
  CHECK(bw_open(&reader, bytes.data(), bytes.size(), BW_CHECK_INDEX) == BW_OK);
  CHECK(bw_check_payload(&reader) == BW_TENSOR_CHECKSUM);
  CHECK(bw_open(&reader, bytes.data(), bytes.size(), BW_CHECK_EVERYTHING) == BW_TENSOR_CHECKSUM);
  CHECK(bw_count(&reader) == 0);
}

}  // namespace

int main() {
  codes_are_stable();
  a_file_is_read();
  damage_is_refused();
  return check::result();
}
