#include "translate.hpp"

#include <pybind11/numpy.h>

#include <algorithm>
#include <array>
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

void follow_strides(core::Memory& memory, Py_ssize_t item_size, Py_ssize_t rank,
                    const Py_ssize_t* shape, const Py_ssize_t* strides) {
  if (memory.end == 0) return;
  memory.end = item_size;
  for (Py_ssize_t axis = 0; axis < rank; ++axis) {
    const std::int64_t reach = strides[axis] * (shape[axis] - 1);
    (reach < 0 ? memory.begin : memory.end) += reach;
  }
}

// Bytes and arrays keep their memory for as long as the description holds them. Asking for their
// buffer would take longer than writing a small one does.
core::Memory lent_memory(py::handle storage) {
  if (PyBytes_CheckExact(storage.ptr())) {
    return {reinterpret_cast<const std::byte*>(PyBytes_AS_STRING(storage.ptr())),
            0,
            PyBytes_GET_SIZE(storage.ptr()),
            {}};
  }
  // Going by the name spares importing NumPy where there are no arrays.
  if (std::string_view(Py_TYPE(storage.ptr())->tp_name) != "numpy.ndarray" ||
      !py::isinstance<py::array>(storage)) {
    return to_memory(storage);
  }
  const auto array = py::reinterpret_borrow<py::array>(storage);
  core::Memory memory = {static_cast<const std::byte*>(array.data()), 0, array.nbytes(), {}};
  follow_strides(memory, array.itemsize(), array.ndim(), array.shape(), array.strides());
  return memory;
}

core::View to_view(py::handle object) {
  core::View view;
  const py::handle storage = field(object, 0);
  if (PyTuple_Check(storage.ptr())) {
    view.fd = field(storage, 0).cast<int>();
  } else if (PyObject_CheckBuffer(storage.ptr()) != 0) {
    view.memory = lent_memory(storage);
  } else {
    view.decode = [storage] {
      const py::gil_scoped_acquire gil;
      return to_memory(storage());
    };
  }
  view.offset = to_integer(field(object, 1));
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
  view.blocks_at = to_integer(field(object, 9));
  if (const py::handle codes = field(object, 10); !codes.is_none()) view.codes = to_memory(codes);
  return view;
}

}  // namespace

core::Checksum to_checksum(py::handle tuple, Py_ssize_t first) {
  return {to_integer(field(tuple, first)), to_integer(field(tuple, first + 1)),
          field(tuple, first + 2).cast<std::uint32_t>()};
}

std::int64_t count_of(py::handle shape) {
  std::int64_t count = 1;
  for (Py_ssize_t i = 0; i < PyTuple_Size(shape.ptr()); ++i) count *= to_integer(field(shape, i));
  return count;
}

std::string_view to_text(py::handle text) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (data == nullptr) throw py::error_already_set();
  return {data, static_cast<std::size_t>(size)};
}

DType to_dtype(py::handle name) {
  static constexpr auto kNames = [] {
    std::array<std::string_view, kDTypeCount> names;
    for (std::size_t i = 0; i < kDTypeCount; ++i) names[i] = name_of(static_cast<DType>(i));
    return names;
  }();
  const std::string_view text = to_text(name);
  const auto* found = std::find(kNames.begin(), kNames.end(), text);
  if (found != kNames.end()) return static_cast<DType>(found - kNames.begin());
  throw py::value_error("unknown dtype " + std::string(text));
}

core::Dims to_dims(py::handle tuple) {
  core::Dims dims(py::len(tuple));
  for (std::size_t i = 0; i < dims.size(); ++i) {
    dims[i] = to_integer(field(tuple, static_cast<Py_ssize_t>(i)));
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
  if (buffer->strides != nullptr) {
    follow_strides(memory, buffer->itemsize, buffer->ndim, buffer->shape, buffer->strides);
  }
  return memory;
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
