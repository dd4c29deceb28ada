// The C interface only translates. It needs no C++ library at link time.
#include "c_api.h"

#include <cstring>
#include <type_traits>

#include "reader.hpp"
#ifdef __GNUC__
#include "floats.hpp"
#endif

namespace {

using binweights::DType;
using binweights::Error;
using binweights::Reader;
using binweights::Result;
using binweights::Tensor;

template <class T, class Handle>
void wrap(const T& object, Handle* handle) {
  static_assert(std::is_trivially_copyable_v<T> && sizeof object <= sizeof handle->opaque);
  std::memcpy(handle->opaque, &object, sizeof object);
}

template <class T, class Handle>
T unwrap(const Handle* handle) {
  T object;
  std::memcpy(static_cast<void*>(&object), handle->opaque, sizeof object);
  return object;
}

bw_error code(Error error) { return static_cast<bw_error>(error); }

bool is_dtype(bw_dtype dtype) { return static_cast<std::size_t>(dtype) < binweights::kDTypeCount; }

bw_error give(const Result<Tensor>& found, bw_tensor* tensor) {
  tensor->name = found->name().data();
  tensor->dtype = static_cast<bw_dtype>(found->dtype());
  tensor->rank = found->shape().size();
  tensor->bytes = found->bytes().data();
  tensor->nbytes = found->bytes().size();
  wrap(*found, tensor);
  return code(found.error());
}

}  // namespace

bw_error bw_open(bw_reader* reader, const void* data, size_t size, int check) {
  using binweights::Check;
  const auto opened =
      Reader::open(data, size, check == BW_CHECK_INDEX ? Check::kIndex : Check::kEverything);
  wrap(*opened, reader);
  return code(opened.error());
}

bw_error bw_check_payload(const bw_reader* reader) {
  return code(unwrap<Reader>(reader).check_payload());
}

size_t bw_count(const bw_reader* reader) { return unwrap<Reader>(reader).size(); }

uint64_t bw_id(const bw_reader* reader) { return unwrap<Reader>(reader).id(); }

bw_error bw_at(const bw_reader* reader, size_t number, bw_tensor* tensor) {
  return give(unwrap<Reader>(reader).at(number), tensor);
}

bw_error bw_find(const bw_reader* reader, const char* name, bw_tensor* tensor) {
  return give(unwrap<Reader>(reader).find(name), tensor);
}

bw_error bw_find_as(const bw_reader* reader, const char* name, bw_dtype dtype,
                    const uint64_t* shape, size_t rank, bw_tensor* tensor) {
  if (!is_dtype(dtype)) return give(Error::kWrongDType, tensor);
  const auto found = unwrap<Reader>(reader).find(name);
  const Error error =
      found ? found->expect(static_cast<DType>(dtype), {shape, rank}) : found.error();
  return give(error == Error::kOk ? found : error, tensor);
}

bw_error bw_metadata(const bw_reader* reader, const char* key, const char** value) {
  const auto found = unwrap<Reader>(reader).metadata(key);
  *value = found ? found->data() : "";
  return code(found.error());
}

bw_error bw_label(const bw_reader* reader, size_t number, const char** text, size_t* size) {
  const auto found = unwrap<Reader>(reader).label(number);
  *text = found ? found->data() : "";
  *size = found->size();
  return code(found.error());
}

uint64_t bw_length(const bw_tensor* tensor, size_t axis) {
  const binweights::Shape shape = unwrap<Tensor>(tensor).shape();
  return axis < shape.size() ? shape[axis] : 0;
}

const void* bw_values(const bw_tensor* tensor, bw_dtype dtype, bw_error* error) {
  const auto data =
      is_dtype(dtype) ? unwrap<Tensor>(tensor).data(static_cast<DType>(dtype)) : Error::kWrongDType;
  if (error != nullptr) *error = code(data.error());
  return *data;
}

bw_error bw_scales(const bw_tensor* tensor, bw_tensor* scales) {
  return give(unwrap<Tensor>(tensor).scales(), scales);
}

#ifdef __GNUC__

bw_error bw_to_floats(const bw_tensor* tensor, size_t first, size_t count, float* out) {
  return code(binweights::to_floats(unwrap<Tensor>(tensor), first, {out, count}));
}

bw_error bw_rows_to_floats(const bw_tensor* tensor, size_t first, size_t count, float* out,
                           size_t capacity) {
  return code(binweights::rows_to_floats(unwrap<Tensor>(tensor), first, count, {out, capacity}));
}

#endif

const char* bw_describe(bw_error error) {
  return binweights::describe(static_cast<Error>(error == (error & 0xFF) ? error : 0xFF));
}

const char* bw_dtype_name(bw_dtype dtype) {
  return is_dtype(dtype) ? binweights::name_of(static_cast<DType>(dtype)) : "unknown";
}
