/* The reader, for C99. Compile c_api.cpp as C++17 and link it, or use CMake's binweights::c.
 *
 * Nothing allocates. Every pointer that comes back borrows the bytes given to bw_open. A function
 * that fails leaves its result empty: an empty reader has no tensors. */
#ifndef BINWEIGHTS_C_API_H
#define BINWEIGHTS_C_API_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using, performance-enum-size) */

/* These are int, not enums, whose size depends on the compiler's flags. */
typedef int bw_error;
typedef int bw_dtype;

enum {
  BW_OK = 0,
  BW_TRUNCATED = 1,
  BW_NOT_BINWEIGHTS = 2,
  BW_UNSUPPORTED_VERSION = 3,
  BW_HEADER_CHECKSUM = 4,
  BW_INDEX_CHECKSUM = 5,
  BW_TENSOR_CHECKSUM = 6,
  BW_TRAILING_BYTES = 7,
  BW_BAD_HEADER = 8,
  BW_BAD_LAYOUT = 9,
  BW_BAD_NAME = 10,
  BW_BAD_DTYPE = 11,
  BW_BAD_SHAPE = 12,
  BW_BAD_SCALES = 13,
  BW_BAD_PADDING = 14,
  BW_NO_SUCH_TENSOR = 32,
  BW_NO_SUCH_KEY = 33,
  BW_WRONG_DTYPE = 34,
  BW_MISALIGNED = 35,
  BW_BIG_ENDIAN_HOST = 36,
  BW_WRONG_SHAPE = 38,
  BW_NO_SCALES = 39,
  BW_OUT_OF_RANGE = 40,
  BW_BUFFER_TOO_SMALL = 41
};

/* The narrow types of ml_dtypes follow these; bw_dtype_name knows them all. */
enum {
  BW_BOOL = 0,
  BW_INT8 = 1,
  BW_UINT8 = 2,
  BW_INT16 = 3,
  BW_UINT16 = 4,
  BW_INT32 = 5,
  BW_UINT32 = 6,
  BW_INT64 = 7,
  BW_UINT64 = 8,
  BW_FLOAT16 = 9,
  BW_BFLOAT16 = 10,
  BW_FLOAT32 = 11,
  BW_FLOAT64 = 12,
  BW_COMPLEX64 = 13,
  BW_COMPLEX128 = 14,
  BW_Q8_0 = 15,
  BW_Q4_0 = 16
};

enum { BW_CHECK_EVERYTHING = 0, BW_CHECK_INDEX = 1 };

/* In an expected shape, stands for an axis of any length. */
#define BW_ANY_LENGTH (~(uint64_t)0)

/* Both may be copied, and need no closing. */
typedef struct bw_reader {
  uint64_t opaque[8];
} bw_reader;

typedef struct bw_tensor {
  const char* name;
  bw_dtype dtype;
  size_t rank;
  const void* bytes; /* Little-endian on every CPU. For numbers, call bw_values. */
  size_t nbytes;
  uint64_t opaque[10];
} bw_tensor;

/* NOLINTEND(modernize-use-using, performance-enum-size) */

/* `size` is the file's exact size, and `data` is aligned to 8 bytes. */
bw_error bw_open(bw_reader* reader, const void* data, size_t size, int check);

/* What BW_CHECK_INDEX leaves out. */
bw_error bw_check_payload(const bw_reader* reader);

size_t bw_count(const bw_reader* reader);
uint64_t bw_id(const bw_reader* reader);
bw_error bw_at(const bw_reader* reader, size_t number, bw_tensor* tensor);
bw_error bw_find(const bw_reader* reader, const char* name, bw_tensor* tensor);

/* Also fails unless the tensor has this dtype and shape. */
bw_error bw_find_as(const bw_reader* reader, const char* name, bw_dtype dtype,
                    const uint64_t* shape, size_t rank, bw_tensor* tensor);

bw_error bw_metadata(const bw_reader* reader, const char* key, const char** value);

/* No NUL follows a label: print it with "%.*s". */
bw_error bw_label(const bw_reader* reader, size_t number, const char** text, size_t* size);

/* The length of an axis, or 0 if there is no such axis. */
uint64_t bw_length(const bw_tensor* tensor, size_t axis);

/* The values in place, or NULL unless `dtype` is the stored type and this CPU can read it.
 * `error` may be NULL. */
const void* bw_values(const bw_tensor* tensor, bw_dtype dtype, bw_error* error);

bw_error bw_scales(const bw_tensor* tensor, bw_tensor* scales);

/* Real values as floats: `count` elements, or rows along the last axis, from number `first` on.
 * These two exist where c_api.cpp is compiled by GCC or Clang. */
bw_error bw_to_floats(const bw_tensor* tensor, size_t first, size_t count, float* out);
bw_error bw_rows_to_floats(const bw_tensor* tensor, size_t first, size_t count, float* out,
                           size_t capacity);

const char* bw_describe(bw_error error);
const char* bw_dtype_name(bw_dtype dtype);

#ifdef __cplusplus
}
#endif

#endif
