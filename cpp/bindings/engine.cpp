#include "../core/engine.hpp"

#include <binweights/crc32c.hpp>

#include "../core/os.hpp"
#include "../core/read.hpp"
#include "../core/write.hpp"
#include "translate.hpp"

namespace binweights::bindings {
namespace {

using Counts = std::vector<std::int64_t>;

std::vector<core::Encoding> to_encodings(const py::list& rows) {
  std::vector<core::Encoding> encodings;
  for (const py::handle item : rows) {
    const auto row = item.cast<py::tuple>();
    core::Encoding& encoding = encodings.emplace_back();
    encoding.tensor = row[0].cast<std::size_t>();
    encoding.dtype = to_dtype(row[1]);
    encoding.shape = to_dims(row[2]);
    encoding.axes = to_dims(row[3]);
    encoding.power_of_two = row[4].cast<bool>();
  }
  return encodings;
}

py::tuple write(const py::list& descriptions, const py::list& rows, int fd, const Counts& offsets,
                bool write_back, const py::tuple& options) {
  std::vector<core::Tensor> tensors = to_tensors(descriptions);
  const std::vector<core::Encoding> encodings = to_encodings(rows);
  const core::Settings settings = to_settings(options);
  core::Written written;
  {
    const py::gil_scoped_release no_gil;
    written = core::write(tensors, encodings, {fd, offsets, write_back}, settings);
  }
  py::list quantized;
  for (const auto& [scales, loss] : written.quantized) {
    const py::bytes bytes(reinterpret_cast<const char*>(scales.data()), 4 * scales.size());
    quantized.append(py::make_tuple(bytes, loss.largest, loss.signal, loss.noise));
  }
  return py::make_tuple(written.crcs, written.flushed, quantized);
}

std::int64_t read(py::handle description, py::handle array, const py::tuple& options) {
  const core::Tensor tensor = to_tensor(description);
  const core::Settings settings = to_settings(options);
  const core::Memory memory = to_memory(array, true);
  if (memory.end != core::bytes_of(tensor)) throw py::value_error("wrong array size");
  const py::gil_scoped_release no_gil;
  return core::read(tensor, const_cast<std::byte*>(memory.data), settings);
}

void verify(const py::list& descriptions, const py::tuple& options) {
  const std::vector<core::Tensor> tensors = to_tensors(descriptions);
  const core::Settings settings = to_settings(options);
  const py::gil_scoped_release no_gil;
  core::verify(tensors, settings);
}

std::uint32_t checksum(const py::buffer& data, std::uint32_t previous) {
  const core::Memory memory = to_memory(py::memoryview(data).attr("cast")("B"));
  return crc32c(memory.data, static_cast<std::size_t>(memory.end), previous);
}

void define(py::module_& module) {
  module.def("write", write);
  module.def("read", read);
  module.def("verify", verify);
  module.def("crc32c", checksum, py::arg("data"), py::arg("previous") = 0);
  module.def("cpu_count", core::os::cpu_count);
  module.def("instruction_sets", [] {
    py::list names;
    for (const core::Kernels* kernels : core::available_kernels()) names.append(kernels->name);
    return names;
  });
}

const Topic kTopic(define);

}  // namespace
}  // namespace binweights::bindings
