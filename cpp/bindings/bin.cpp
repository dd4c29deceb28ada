#include <unordered_map>

#include "../core/bin_writer.hpp"
#include "../core/checked_ranges.hpp"
#include "translate.hpp"

namespace binweights::bindings {
namespace {

using Numbers = std::vector<std::int64_t>;

Numbers place(core::BinWriter& writer, const py::list& tensors) {
  Numbers offsets;
  offsets.reserve(tensors.size());
  for (const py::handle tensor : tensors) {
    const DType dtype = to_dtype(field(tensor, 2));
    offsets.push_back(writer.place(dtype, core::bytes_of(dtype, count_of(field(tensor, 3)))));
  }
  return offsets;
}

void add(core::BinWriter& writer, const py::list& tensors, const Numbers& offsets,
         const Numbers& crcs, const py::function& details_of) {
  std::size_t number = 0;
  for (const py::handle tensor : tensors) {
    core::BinEntry entry;
    entry.name = to_text(field(tensor, 0));
    entry.source_name = to_text(field(tensor, 1));
    entry.dtype = to_dtype(field(tensor, 2));
    const py::handle shape = field(tensor, 3);
    for (Py_ssize_t axis = 0; axis < PyTuple_Size(shape.ptr()); ++axis) {
      entry.shape.push_back(to_integer(field(shape, axis)));
    }
    entry.nbytes = core::bytes_of(entry.dtype, count_of(shape));
    entry.offset = offsets.at(number);
    entry.crc = static_cast<std::uint32_t>(crcs.at(number));
    const bool is_plain = field(tensor, 7).is_none() && field(tensor, 8).is_none() &&
                          py::len(field(tensor, 10)) == 0 && field(tensor, 11).is_none();
    const py::object details = is_plain ? py::object() : details_of(tensor, number);
    if (details) entry.details = to_text(details);
    writer.add(entry);
    ++number;
  }
}

py::tuple read_bin(int fd, std::int64_t size) {
  std::vector<std::uint8_t> bytes;
  const format::Index index = core::read_index(fd, size, bytes);
  const format::Header& header = index.header();
  std::array<py::str, kDTypeCount> dtypes;
  for (std::uint8_t code = 0; code < kDTypeCount; ++code) {
    dtypes[code] = name_of(static_cast<DType>(code));
  }
  std::unordered_map<std::string_view, py::tuple> shapes;  // By their bytes, to be shared.
  const py::list entries(header.entry_count);
  for (std::size_t i = 0; i < header.entry_count; ++i) {
    const format::Entry e = index.entry(i);
    const std::size_t rank = e.shape.size();
    const auto [found, is_new] = shapes.try_emplace({e.name.data() - 8 * rank, 8 * rank}, rank);
    for (std::size_t axis = 0; is_new && axis < rank; ++axis) found->second[axis] = e.shape[axis];
    const auto scales = e.scales == format::kNoScales ? std::nullopt : std::optional(e.scales);
    const py::handle dtype = dtypes[static_cast<std::size_t>(e.dtype)];
    entries[i] =
        untracked(py::make_tuple(e.name, dtype, found->second, e.offset, e.nbytes, e.crc, scales));
  }
  const py::dict metadata;
  for (std::size_t i = 0; i < header.metadata_count; ++i) {
    metadata[py::cast(index.metadata(i).key)] = index.metadata(i).value;
  }
  return py::make_tuple(entries, header.tensor_count, header.alignment, metadata, header.id);
}

void verify_bin(int fd, const py::list& entries, const py::tuple& options) {
  std::vector<core::Checked> ranges;
  ranges.reserve(entries.size());
  for (const py::handle row : entries) ranges.push_back({ranges.size(), fd, to_checksum(row, 3)});
  const core::Settings settings = to_settings(options);
  const py::gil_scoped_release no_gil;
  core::verify_ranges(ranges, settings);
}

void define(py::module_& module) {
  py::dict dtypes;
  for (std::uint8_t code = 0; code < kDTypeCount; ++code) {
    const auto dtype = static_cast<DType>(code);
    dtypes[name_of(dtype)] = py::make_tuple(size_of(dtype), is_block(dtype) ? kBlockLength : 1);
  }
  std::uint8_t magic[8];
  store_le(magic, format::kMagic);
  module.attr("DTYPES") = dtypes;
  module.attr("MAGIC") = py::bytes(reinterpret_cast<const char*>(magic), sizeof magic);
  module.attr("VERSION") = format::kVersion;
  module.attr("MAX_RANK") = format::kMaxRank;
  module.attr("MAX_NAME_SIZE") = format::kMaxNameSize;
  module.attr("MAX_ALIGNMENT") = format::kMaxAlignment;
  py::class_<core::BinWriter>(module, "BinWriter")
      .def(py::init<int, int, std::uint32_t, core::TextMap>())
      .def("place", place)
      .def("add", add)
      .def("end_tensors", &core::BinWriter::end_tensors)
      .def("link_scales", &core::BinWriter::link_scales)
      .def("finish", &core::BinWriter::finish, py::call_guard<py::gil_scoped_release>());
  module.def("read_bin", read_bin);
  module.def("verify_bin", verify_bin);
}

const Topic kTopic(define);

}  // namespace
}  // namespace binweights::bindings
