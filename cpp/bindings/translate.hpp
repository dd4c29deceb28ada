// Python's descriptions (binweights/tensor.py) as the engine's, for every binding file.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <vector>

#include "../core/job.hpp"

namespace binweights::bindings {

namespace py = pybind11;

// A static Topic adds its file's functions to the module, so no list of the files is kept.
struct Topic {
  using Define = void (*)(py::module_&);
  explicit Topic(Define definition) noexcept : define(definition), next(first) { first = this; }

  static inline const Topic* first = nullptr;
  Define define;
  const Topic* next;
};

// Named tuples are read by position, which is several times faster than by name.
inline py::handle field(py::handle tuple, Py_ssize_t position) {
  PyObject* item = PyTuple_GetItem(tuple.ptr(), position);
  if (item == nullptr) throw py::error_already_set();
  return item;
}

// Spares the cycle collector a new tuple that cannot be part of a cycle.
inline py::object untracked(py::object tuple) {
  PyObject_GC_UnTrack(tuple.ptr());
  return tuple;
}

inline std::int64_t to_integer(py::handle number) {
  const std::int64_t value = PyLong_AsLongLong(number.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
  return value;
}

// The elements of a shape.
std::int64_t count_of(py::handle shape);

// From the offset, size and CRC that stand in a tuple from position `first` on.
core::Checksum to_checksum(py::handle tuple, Py_ssize_t first);

// Valid while `text` lives.
std::string_view to_text(py::handle text);

DType to_dtype(py::handle name);
core::Dims to_dims(py::handle tuple);

// Holds any object's buffer, with any strides. The result may be dropped without the GIL.
core::Memory to_memory(py::handle object, bool writable = false);

// The results borrow from the descriptions.
core::Tensor to_tensor(py::handle object);
std::vector<core::Tensor> to_tensors(const py::list& tensors);

// `settings` is a binweights.engine.Settings, and must outlive the result.
core::Settings to_settings(const py::tuple& settings);

}  // namespace binweights::bindings
