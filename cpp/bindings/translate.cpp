#include "translate.hpp"

#include <string_view>

namespace binweights::bindings {
namespace {

core::Factors to_factors(py::handle object, std::int64_t pitch) {
  core::Axes axes;
  for (const py::handle axis : field(object, 3)) {
    const core::Dims walk = to_dims(axis);
    axes.push_back({walk.at(0), walk.at(1), walk.at(2)});
  }
  return {to_memory(field(object, 0)()),
          field(object, 1).cast<std::int64_t>(),
          {axes, field(object, 2).cast<std::int64_t>(), pitch}};
}

core::View to_view(py::handle object) {
  core::View view;
  const py::handle storage = field(object, 0);
  if (PyTuple_Check(storage.ptr())) {
    view.fd = field(storage, 0).cast<int>();
  } else if (PyObject_CheckBuffer(storage.ptr()) != 0) {
    view.memory = to_memory(storage);
  } else {
    view.decode = [storage] {
      const py::gil_scoped_acquire gil;
      return to_memory(storage());
    };
  }
  view.offset = field(object, 1).cast<std::int64_t>();
  view.dtype = to_dtype(field(object, 2));
  view.start = to_dims(field(object, 3));
  view.shape = to_dims(field(object, 4));
  view.strides = to_dims(field(object, 5));
  view.big_endian = field(object, 6).cast<bool>();
  if (const py::handle checksum = field(object, 7); !checksum.is_none()) {
    view.checksum = to_checksum(checksum, 0);
  }
  const py::handle factors = field(object, 8);
  for (Py_ssize_t i = 0; i < PyTuple_Size(factors.ptr()); ++i) {
    view.factors.push_back(to_factors(field(factors, i), core::pitch(view)));
  }
  view.blocks_at = field(object, 9).cast<std::int64_t>();
  if (const py::handle codes = field(object, 10); !codes.is_none()) view.codes = to_memory(codes);
  return view;
}

core::Tensor to_tensor(py::handle object) {
  core::Tensor tensor;
  tensor.dtype = to_dtype(field(object, 2));
  const py::handle views = field(object, 4);
  const py::handle grid = field(object, 5);
  const py::handle source_dtype = field(object, 6);
  tensor.grid = to_dims(grid.is_none() ? field(object, 3) : grid);
  tensor.source_dtype = source_dtype.is_none() ? tensor.dtype : to_dtype(source_dtype);
  const auto count = static_cast<Py_ssize_t>(py::len(views));
  tensor.views.reserve(static_cast<std::size_t>(count));
  for (Py_ssize_t i = 0; i < count; ++i) tensor.views.push_back(to_view(field(views, i)));
  return tensor;
}

}  // namespace

core::Checksum to_checksum(py::handle tuple, Py_ssize_t first) {
  return {field(tuple, first).cast<std::int64_t>(), field(tuple, first + 1).cast<std::int64_t>(),
          field(tuple, first + 2).cast<std::uint32_t>()};
}

std::string_view to_text(py::handle text) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (data == nullptr) throw py::error_already_set();
  return {data, static_cast<std::size_t>(size)};
}

DType to_dtype(py::handle name) {
  const std::string_view text = to_text(name);
  for (std::uint8_t code = 0; code < kDTypeCount; ++code) {
    const auto dtype = static_cast<DType>(code);
    if (text == name_of(dtype)) return dtype;
  }
  throw py::value_error("unknown dtype " + std::string(text));
}

core::Dims to_dims(py::handle tuple) {
  core::Dims dims(py::len(tuple));
  for (std::size_t i = 0; i < dims.size(); ++i) {
    dims[i] = field(tuple, static_cast<Py_ssize_t>(i)).cast<std::int64_t>();
  }
  return dims;
}

core::Memory to_memory(py::handle object, bool writable) {
  // No format is asked for, as NumPy has none to give for bfloat16 and its kin.
  const int flags = writable ? PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE : PyBUF_STRIDES;
  auto request = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(object.ptr(), request.get(), flags) != 0) throw py::error_already_set();
  const std::shared_ptr<Py_buffer> buffer(request.release(), [](Py_buffer* held) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyBuffer_Release(held);
    PyGILState_Release(state);
    delete held;
  });
  core::Memory memory = {static_cast<const std::byte*>(buffer->buf), 0, buffer->len, buffer};
  if (buffer->len > 0 && buffer->strides != nullptr) {
    memory.end = buffer->itemsize;
    for (int axis = 0; axis < buffer->ndim; ++axis) {
      const std::int64_t reach = buffer->strides[axis] * (buffer->shape[axis] - 1);
      (reach < 0 ? memory.begin : memory.end) += reach;
    }
  }
  return memory;
}

std::vector<core::Tensor> to_tensors(const py::list& tensors) {
  std::vector<core::Tensor> result;
  result.reserve(tensors.size());
  for (const py::handle tensor : tensors) result.push_back(to_tensor(tensor));
  return result;
}

core::Settings to_settings(const py::tuple& settings) {
  core::Settings result;
  result.threads = field(settings, 0).cast<int>();
  result.poll = [progress = field(settings, 1)](std::int64_t done, std::int64_t total) {
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    if (!progress.is_none()) progress(done, total);
  };
  result.kernels = &core::kernels_named(field(settings, 2).cast<std::string_view>());
  if (const py::handle sizes = field(settings, 3); !sizes.is_none()) {
    const core::Dims bytes = to_dims(sizes);
    result.memory = bytes.at(0);
    result.tile_bytes = bytes.at(1);
    result.strip_bytes = bytes.at(2);
  }
  return result;
}

}  // namespace binweights::bindings
