// The core's failures as Python exceptions that carry facts. binweights/engine.py words them.
#include "../core/bin_index.hpp"
#include "../core/os.hpp"
#include "translate.hpp"

namespace binweights::bindings {
namespace {

void raise(const char* name, const py::tuple& arguments) {
  py::set_error(py::module_::import("binweights._core").attr(name), arguments);
}

void translate(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(std::move(thrown));
  } catch (const core::IoError& error) {
    raise("IoFailure", py::make_tuple(error.fd, error.code));
  } catch (const core::ChecksumError& error) {
    raise("ChecksumFailure", py::make_tuple(error.tensor, error.fd));
  } catch (const core::CastError& error) {
    raise("CastFailure", py::make_tuple(error.tensor, error.element, name_of(error.dtype),
                                        py::bytes(error.value)));
  } catch (const core::QuantizeError& error) {
    raise("QuantizeFailure", py::make_tuple(error.tensor, error.element, error.value));
  } catch (const core::FormatError& error) {
    raise("FormatFailure", py::make_tuple(error.what()));
  }
}

void define(py::module_& module) {
  for (const char* name :
       {"IoFailure", "ChecksumFailure", "CastFailure", "QuantizeFailure", "FormatFailure"}) {
    const std::string qualified = std::string("binweights._core.") + name;
    module.attr(name) = py::reinterpret_steal<py::object>(
        PyErr_NewException(qualified.c_str(), PyExc_Exception, nullptr));
  }
  py::register_local_exception_translator(translate);
}

const Topic kTopic(define);

}  // namespace
}  // namespace binweights::bindings
