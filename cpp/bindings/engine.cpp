#include <binweights/crc32c.hpp>

#include "../core/file_sink.hpp"
#include "../core/memory_sink.hpp"
#include "translate.hpp"

namespace binweights::bindings {
namespace {

using Counts = std::vector<std::int64_t>;

std::pair<std::vector<std::uint32_t>, Counts> write(const py::list& descriptions, int fd,
                                                    const Counts& offsets, bool write_back,
                                                    const py::tuple& options) {
  const std::vector<core::Tensor> tensors = to_tensors(descriptions);
  const core::Settings settings = to_settings(options);
  const py::gil_scoped_release no_gil;
  std::vector<core::FileSink::Slot> slots;
  slots.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    slots.push_back({offsets.at(i), core::bytes_of(tensors[i]), tensors[i].dtype});
  }
  core::FileSink sink(fd, std::move(slots), write_back);
  Counts flushed = core::stream(tensors, sink, settings);
  std::vector<std::uint32_t> crcs(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) crcs[i] = sink.crc(i);
  return {std::move(crcs), std::move(flushed)};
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
