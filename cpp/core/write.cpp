#include "write.hpp"

#include "encoding_sink.hpp"
#include "file_sink.hpp"
#include "os.hpp"

namespace binweights::core {
namespace {

void validate(const Encoding& encoding, const Tensor& tensor) {
  const bool integers =
      encoding.dtype == DType::kInt8 || (encoding.dtype == DType::kInt16 && encoding.power_of_two);
  if (tensor.dtype != DType::kFloat32 || !(integers || is_block(encoding.dtype)) ||
      product(encoding.shape) != product(tensor.grid) || product(tensor.grid) <= 0 ||
      tensor.views.empty()) {
    throw std::invalid_argument("an encoding does not fit its tensor");
  }
}

}  // namespace

Written write(std::vector<Tensor>& tensors, const std::vector<Encoding>& encodings,
              const Destination& destination, const Settings& settings) {
  std::vector<FileSink::Slot> slots;
  slots.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    slots.push_back({destination.offsets.at(i), bytes_of(tensors[i]), tensors[i].dtype});
  }
  for (const Encoding& encoding : encodings) {
    Tensor& tensor = tensors.at(encoding.tensor);
    validate(encoding, tensor);
    if (is_block(encoding.dtype)) tensor.block = kBlockLength;
    slots[encoding.tensor].dtype = encoding.dtype;
    slots[encoding.tensor].nbytes = bytes_of(encoding.dtype, product(tensor.grid));
  }
  FileSink file(destination.fd, std::move(slots), destination.write_back);
  const std::vector<Scales> scales = find_scales(tensors, encodings, settings);
  EncodingSink sink(file, tensors.size(), encodings, scales, settings);
  Written written = {
      std::vector<std::uint32_t>(tensors.size()), stream(tensors, sink, settings), {}};
  for (std::size_t i = 0; i < tensors.size(); ++i) written.crcs[i] = file.crc(i);
  for (std::size_t i = 0; i < encodings.size(); ++i) {
    // A value that the first pass could not scale is gone, so its storage has changed.
    if (scales[i].values.size() < scales[i].count) throw IoError(-1, 0);
    const float* values = scales[i].values.data();
    written.quantized.push_back({{values, values + scales[i].count}, sink.loss(i)});
  }
  return written;
}

}  // namespace binweights::core
