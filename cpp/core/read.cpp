#include "read.hpp"

#include "engine.hpp"
#include "gatherer.hpp"
#include "memory_sink.hpp"

namespace binweights::core {
namespace {

// Whether a range of a file is the tensor, byte for byte.
bool is_as_stored(const Tensor& tensor) {
  if (tensor.views.size() != 1) return false;
  const View& view = tensor.views[0];
  return view.fd >= 0 && view.dtype == tensor.dtype && view.dtype == tensor.source_dtype &&
         !is_block(view.dtype) && !view.big_endian && view.factors.empty() &&
         view.codes.data == nullptr && view.shape == tensor.grid &&
         view.strides.size() == view.shape.size() &&
         is_packed(axes_of(view), &Axis::in, width(view.dtype)) &&
         (!view.checksum || covers_its_checksum(view));
}

}  // namespace

std::int64_t read(const Tensor& tensor, std::byte* array, const Settings& settings) {
  const std::int64_t size = bytes_of(tensor);
  if (size <= settings.strip_bytes && is_as_stored(tensor)) {  // Starting a stream takes longer.
    const View& view = tensor.views[0];
    os::read_at(view.fd, array, size, view.offset);
    if (view.checksum && view.checksum->crc != crc32c(array, static_cast<std::size_t>(size))) {
      throw ChecksumError(0, view.fd);
    }
    return 0;
  }
  MemorySink sink({array});
  return stream({tensor}, sink, settings)[0];
}

}  // namespace binweights::core
