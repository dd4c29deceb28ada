#include "../core/c_array.hpp"
#include "../core/deflate_blocks.hpp"
#include "../core/hdf5_filters.hpp"
#include "translate.hpp"

namespace binweights::bindings {
namespace {

const std::uint8_t* start_of(std::string_view data) {
  return reinterpret_cast<const std::uint8_t*>(data.data());
}

py::bytes unshuffle(const py::bytes& planes, std::size_t width) {
  const std::string_view data = planes;
  if (width == 0 || data.size() % width != 0) throw py::value_error("the values are not whole");
  py::bytes values(nullptr, data.size());
  auto* into = reinterpret_cast<std::uint8_t*>(PyBytes_AsString(values.ptr()));
  {
    const py::gil_scoped_release no_gil;
    core::unshuffle(start_of(data), into, data.size() / width, width);
  }
  return values;
}

std::uint32_t fletcher32(const py::bytes& piece, std::uint32_t previous) {
  const std::string_view data = piece;
  const py::gil_scoped_release no_gil;
  return core::fletcher32(start_of(data), data.size(), previous);
}

std::int64_t lzf_size(const py::bytes& stream) {
  const std::string_view data = stream;
  const py::gil_scoped_release no_gil;
  return core::lzf_size(start_of(data), data.size());
}

std::vector<std::size_t> likely_block_starts(const py::bytes& piece) {
  const std::string_view data = piece;
  const py::gil_scoped_release no_gil;
  return core::likely_block_starts(start_of(data), data.size());
}

py::bytes spell_bytes(const py::bytes& piece) {
  const std::string_view data = piece;
  py::bytes text(nullptr, core::spelled_size(data.size()));
  char* into = PyBytes_AsString(text.ptr());
  {
    const py::gil_scoped_release no_gil;
    core::spell_bytes(start_of(data), data.size(), into);
  }
  return text;
}

void define(py::module_& parent) {
  py::module_ module = parent.def_submodule("codecs");
  module.def("unshuffle", unshuffle);
  module.def("fletcher32", fletcher32);
  module.def("lzf_size", lzf_size);
  module.def("likely_block_starts", likely_block_starts);
  module.def("spell_bytes", spell_bytes);
  module.def("spelled_size", core::spelled_size);
  module.attr("BYTES_PER_LINE") = core::kBytesPerLine;
}

const Topic kTopic(define);

}  // namespace
}  // namespace binweights::bindings
