#include <binweights/crc32c.hpp>

#include "../core/memory_sink.hpp"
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

Counts read(const py::list& descriptions, const py::list& arrays, const py::tuple& options) {
  const std::vector<core::Tensor> tensors = to_tensors(descriptions);
  const core::Settings settings = to_settings(options);
  std::vector<core::Memory> held;
  std::vector<std::byte*> places;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const core::Memory& array = held.emplace_back(to_memory(arrays[i], true));
    if (array.end != core::bytes_of(tensors[i])) throw py::value_error("wrong array size");
    places.push_back(const_cast<std::byte*>(array.data));
  }
  const py::gil_scoped_release no_gil;
  core::MemorySink sink(std::move(places));
  return core::stream(tensors, sink, settings);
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
  module.def("instruction_sets", [] {
    py::list names;
    for (const core::Kernels* kernels : core::available_kernels()) names.append(kernels->name);
    return names;
  });
}

const Topic kTopic(define);

}  // namespace
}  // namespace binweights::bindings
