// Makes the named tuples of binweights/tensor.py in bulk, several times as fast as Python does.
#include <pybind11/numpy.h>

#include <unordered_map>

#include "translate.hpp"

namespace binweights::bindings {
namespace {

py::object copy_of(py::handle tuple) {
  PyTypeObject* type = Py_TYPE(tuple.ptr());
  const Py_ssize_t size = PyTuple_GET_SIZE(tuple.ptr());
  auto copy = py::reinterpret_steal<py::object>(type->tp_alloc(type, size));
  if (!copy) throw py::error_already_set();
#if PY_VERSION_HEX >= 0x030E0000
  // Tuples keep their hash, and the zero of new memory would be one.
  reinterpret_cast<PyTupleObject*>(copy.ptr())->ob_hash = -1;
#endif
  for (Py_ssize_t i = 0; i < size; ++i) {
    PyTuple_SET_ITEM(copy.ptr(), i, field(tuple, i).inc_ref().ptr());
  }
  return copy;
}

// Only for a tuple that nothing else has seen.
void set_field(py::handle tuple, Py_ssize_t position, py::handle value) {
  if (PyTuple_SetItem(tuple.ptr(), position, value.inc_ref().ptr()) != 0) {
    throw py::error_already_set();
  }
}

Py_ssize_t position_of(py::handle name, py::handle fields) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(fields.ptr()); ++i) {
    if (field(fields, i).is(name)) return i;  // Names in source code are interned.
  }
  const Py_ssize_t position = PySequence_Index(fields.ptr(), name.ptr());
  if (position < 0) throw py::error_already_set();
  return position;
}

PyObject* replace_fields(PyObject* self, PyObject* const* values, Py_ssize_t positional,
                         PyObject* names) {
  static const py::handle key = PyUnicode_InternFromString("_fields");
  if (positional != 0) {
    PyErr_SetString(PyExc_TypeError, "give the fields by name");
    return nullptr;
  }
  try {
    const py::object fields = py::getattr(self, key);
    py::object copy = copy_of(self);
    for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_GET_SIZE(names); ++i) {
      set_field(copy, position_of(field(names, i), fields), values[i]);
    }
    return copy.release().ptr();
  } catch (py::error_already_set& error) {
    error.restore();
    return nullptr;
  }
}

// The name and array of an item that is exactly a str and a numpy.ndarray; else null handles.
std::pair<py::handle, py::handle> plain_pair(py::handle item, py::handle ndarray) {
  const bool is_plain = PyTuple_CheckExact(item.ptr()) && PyTuple_GET_SIZE(item.ptr()) == 2 &&
                        PyUnicode_CheckExact(field(item, 0).ptr()) &&
                        py::type::handle_of(field(item, 1)).is(ndarray);
  if (!is_plain) return {};
  return {field(item, 0), field(item, 1)};
}

void set_form(std::string& form, const py::array& array) {
  const auto append = [&form](const auto* values, py::ssize_t count) {
    form.append(reinterpret_cast<const char*>(values),
                sizeof(std::intptr_t) * static_cast<std::size_t>(count));
  };
  const auto dtype = reinterpret_cast<std::intptr_t>(array.dtype().ptr());
  form.clear();
  append(&dtype, 1);
  append(array.shape(), array.ndim());
  append(array.strides(), array.ndim());
}

py::object renamed(py::handle tensor, py::handle name, py::handle storage) {
  const py::object view = untracked(copy_of(field(field(tensor, 4), 0)));
  set_field(view, 0, storage);
  py::object copy = untracked(copy_of(tensor));
  set_field(copy, 0, name);
  set_field(copy, 1, name);
  set_field(copy, 4, untracked(py::make_tuple(view)));
  return copy;
}

// See _core/__init__.pyi.
py::list describe_arrays(py::handle items, const py::function& describe,
                         std::optional<py::ssize_t> most_copied, std::size_t most) {
  const py::object ndarray = py::module_::import("numpy").attr("ndarray");
  // A description, which keeps its dtype alive, for each dtype, shape and strides so far.
  std::unordered_map<std::string, std::pair<py::object, py::dtype>> known;
  std::string form;
  py::list tensors;
  while (tensors.size() < most) {
    const auto item = py::reinterpret_steal<py::object>(PyIter_Next(items.ptr()));
    if (PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0) throw py::error_already_set();
    if (!item) break;
    if (const auto [name, value] = plain_pair(item, ndarray); name) {
      const auto array = py::reinterpret_borrow<py::array>(value);
      const bool is_packed = (array.flags() & py::array::c_style) != 0;
      if (!most_copied || (is_packed && array.nbytes() <= *most_copied)) {
        set_form(form, array);
        auto found = known.find(form);
        if (found == known.end())
          found = known.try_emplace(form, describe(item), array.dtype()).first;
        const auto* bytes = static_cast<const char*>(array.data());
        const py::object storage =
            most_copied ? py::bytes(bytes, array.nbytes()) : py::object(array);
        tensors.append(renamed(found->second.first, name, storage));
        continue;
      }
    }
    const py::object tensor = describe(item);
    tensors.append(tensor);
    const py::handle storage = field(field(field(tensor, 4), 0), 0);
    if (most_copied && storage.attr("nbytes").cast<py::ssize_t>() > *most_copied) break;
  }
  return tensors;
}

// Each is a `type`: name, source_name, dtype, shape, nbytes, role and steps.
py::list summaries(const py::list& tensors, const py::type& type) {
  const py::object blank = type(py::none(), py::none(), py::none(), py::none(), 0);
  py::list rows;
  for (const py::handle tensor : tensors) {
    const py::object row = untracked(copy_of(blank));
    for (Py_ssize_t i = 0; i < 4; ++i) set_field(row, i, field(tensor, i));
    const std::int64_t count = count_of(field(tensor, 3));
    set_field(row, 4, py::int_(core::bytes_of(to_dtype(field(tensor, 2)), count)));
    set_field(row, 5, field(tensor, 7));
    set_field(row, 6, field(tensor, 10));
    rows.append(row);
  }
  return rows;
}

void define(py::module_& module) {
  static PyMethodDef method = {
      "_replace", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(replace_fields)),
      METH_FASTCALL | METH_KEYWORDS, nullptr};
  module.def("describe_arrays", describe_arrays);
  module.def("summaries", summaries);
  module.attr("replace_fields") =
      py::reinterpret_steal<py::object>(PyDescr_NewMethod(&PyTuple_Type, &method));
}

const Topic kTopic(define);

}  // namespace
}  // namespace binweights::bindings
