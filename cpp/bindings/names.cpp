// The natural order of names.
#include "translate.hpp"

namespace binweights::bindings {
namespace {

// Pads each run of digits with zeros, and puts "/" before every other character.
py::object natural_key(const py::str& name) {
  constexpr Py_ssize_t kDigits = 20;
  const Py_ssize_t size = PyUnicode_GetLength(name.ptr());
  const auto at = [&](Py_ssize_t i) { return PyUnicode_READ_CHAR(name.ptr(), i); };
  std::vector<Py_UCS4> key;
  key.reserve(static_cast<std::size_t>(size + 4 * kDigits));
  for (Py_ssize_t i = 0; i < size;) {
    Py_ssize_t end = i;
    while (end < size && at(end) - '0' < 10) ++end;
    if (end > i)
      key.insert(key.end(), static_cast<std::size_t>(kDigits - std::min(end - i, kDigits)), '0');
    for (end = std::max(end, i + 1); i < end; ++i) key.push_back(at(i) == '/' ? 1 : at(i));
  }
  PyObject* text = PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, key.data(),
                                             static_cast<Py_ssize_t>(key.size()));
  if (text == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(text);
}

void define(py::module_& module) { module.def("natural_key", natural_key); }

const Topic kTopic(define);

}  // namespace
}  // namespace binweights::bindings
