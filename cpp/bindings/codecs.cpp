#include <charconv>
#include <optional>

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

std::optional<py::bytes> unpack_lzf(const py::bytes& stream, std::size_t most) {
  const std::string_view data = stream;
  py::bytes content(nullptr, most);
  char* into = PyBytes_AsString(content.ptr());
  std::int64_t size = 0;
  {
    const py::gil_scoped_release no_gil;
    size =
        core::unpack_lzf(start_of(data), data.size(), reinterpret_cast<std::uint8_t*>(into), most);
  }
  if (size < 0) return std::nullopt;
  return static_cast<std::size_t>(size) == most ? content : py::bytes(into, size);
}

// from_chars is several times as fast as Python's parser, which takes what that leaves.
double to_double(std::string_view word) {
  double value = 0;
#ifdef __cpp_lib_to_chars
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  if (error == std::errc() && end == word.end()) return value;
#endif
  if (word.find('\0') != std::string_view::npos) throw py::value_error("not a number");
  value = PyOS_string_to_double(std::string(word).c_str(), nullptr, nullptr);
  if (PyErr_Occurred() != nullptr) throw py::error_already_set();
  return value;
}

py::bytes parse_doubles(const py::bytes& words) {
  std::vector<double> values;
  for (std::string_view text = words; !text.empty();) {
    const std::string_view word = text.substr(0, text.find(' '));
    if (!word.empty()) values.push_back(to_double(word));
    text.remove_prefix(std::min(word.size() + 1, text.size()));
  }
  return {reinterpret_cast<const char*>(values.data()), sizeof(double) * values.size()};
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
  module.def("unpack_lzf", unpack_lzf);
  module.def("parse_doubles", parse_doubles);
  module.def("likely_block_starts", likely_block_starts);
  module.def("spell_bytes", spell_bytes);
  module.def("spelled_size", core::spelled_size);
  module.attr("BYTES_PER_LINE") = core::kBytesPerLine;
}

const Topic kTopic(define);

}  // namespace
}  // namespace binweights::bindings
