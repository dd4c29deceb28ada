#include "../core/bin_index.hpp"
#include "../core/engine.hpp"
#include "translate.hpp"

namespace binweights::bindings {
namespace {

using TextMap = std::map<std::string, std::string>;

core::BinEntry to_entry(py::handle row) {
  const py::handle scales = field(row, 6);
  return {field(row, 0).cast<std::string>(),
          to_dtype(field(row, 1)),
          to_dims(field(row, 2)),
          field(row, 3).cast<std::int64_t>(),
          field(row, 4).cast<std::int64_t>(),
          field(row, 5).cast<std::uint32_t>(),
          scales.is_none() ? format::kNoScales : scales.cast<std::uint32_t>(),
          field(row, 7).cast<std::string>(),
          field(row, 8).cast<std::string>()};
}

std::int64_t finish_bin(int fd, int manifest_fd, const py::list& entries, std::size_t tensor_count,
                        std::uint32_t alignment, TextMap metadata, const std::string& details) {
  core::BinIndex index = {alignment, tensor_count, {}, std::move(metadata)};
  index.entries.reserve(entries.size());
  for (const py::handle row : entries) index.entries.push_back(to_entry(row));
  const py::gil_scoped_release no_gil;
  const std::int64_t size = core::write_index(fd, index);
  core::write_manifest(manifest_fd, index, details);
  return size;
}

py::tuple read_bin(int fd, std::int64_t size) {
  const core::BinIndex index = core::read_index(fd, size);
  std::array<py::str, kDTypeCount> dtypes;
  for (std::uint8_t code = 0; code < kDTypeCount; ++code) {
    dtypes[code] = name_of(static_cast<DType>(code));
  }
  const py::str empty;
  py::list entries;
  for (const core::BinEntry& e : index.entries) {
    const auto scales = e.scales == format::kNoScales ? std::nullopt : std::optional(e.scales);
    entries.append(py::make_tuple(e.name, dtypes[static_cast<std::size_t>(e.dtype)],
                                  from_dims(e.shape), e.offset, e.nbytes, e.crc, scales, empty,
                                  empty));
  }
  return py::make_tuple(entries, index.tensor_count, index.alignment, index.metadata, index.id);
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
  module.attr("HEADER_SIZE") = format::header::kSize;
  module.attr("MAX_RANK") = format::kMaxRank;
  module.attr("MAX_NAME_SIZE") = format::kMaxNameSize;
  module.attr("MAX_ALIGNMENT") = format::kMaxAlignment;
  module.def("next_offset", [](std::uint64_t end, std::uint32_t alignment, py::handle dtype) {
    return format::next_offset(end, alignment, to_dtype(dtype));
  });
  module.def("finish_bin", finish_bin);
  module.def("read_bin", read_bin);
  module.def("verify_bin", verify_bin);
}

const Topic kTopic(define);

}  // namespace
}  // namespace binweights::bindings
