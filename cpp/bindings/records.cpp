// binweights._core.records: Python's values to and from the core's records.
#include <pybind11/numpy.h>

#include <cmath>

#include "../core/record_batch.hpp"
#include "translate.hpp"

namespace binweights::bindings {
namespace {

using core::FeatureKind;
using core::RecordError;
using core::Values;

py::object to_python(const Values& values) {
  const auto array = [](const auto& numbers) {
    using Number = typename std::decay_t<decltype(numbers)>::value_type;
    py::array_t<Number> result(static_cast<py::ssize_t>(numbers.size()));
    std::copy(numbers.begin(), numbers.end(), result.mutable_data());
    return result;
  };
  if (values.kind == FeatureKind::kFloat) return array(values.floats);
  if (values.kind == FeatureKind::kInt64) return array(values.integers);
  py::list strings(values.strings.size());
  for (std::size_t i = 0; i < values.strings.size(); ++i) strings[i] = py::bytes(values.strings[i]);
  return strings;
}

// An iterator over payloads, or over dicts if it is given the type for their sequences.
class Reader {
 public:
  Reader(std::size_t file_count, const py::function& fill, py::object sequence_type,
         std::size_t shuffle, std::uint64_t seed)
      : reader_(file_count, filler(fill), shuffle, seed),
        sequence_type_(std::move(sequence_type)) {}

  py::object next() {
    const std::optional<core::Record> record = reader_.next();
    if (!record) throw py::stop_iteration();
    return sequence_type_.is_none() ? py::object(py::bytes(record->payload)) : to_dict(*record);
  }

  // A column is (name, dtype or None, values per record, array or list to fill).
  std::size_t fill_batch(const py::list& specifications, std::size_t batch_size) {
    std::vector<core::Column> columns;
    std::vector<core::Memory> held;
    for (const py::handle item : specifications) {
      const auto row = item.cast<py::tuple>();
      core::Column& column = columns.emplace_back();
      column.name = row[0].cast<std::string>();
      column.count = row[2].cast<std::size_t>();
      if (row[1].is_none()) continue;
      const DType dtype = to_dtype(row[1]);
      const core::Memory& array = held.emplace_back(to_memory(row[3], true));
      if (static_cast<std::size_t>(array.end) != batch_size * column.count * size_of(dtype)) {
        throw py::value_error("wrong array size");
      }
      column.dtype = dtype;
      column.rows = const_cast<std::byte*>(array.data);
    }
    std::size_t rows = 0;
    {
      const py::gil_scoped_release no_gil;
      rows = core::decode_batch(reader_, columns, batch_size);
    }
    for (std::size_t i = 0; i < columns.size(); ++i) {
      for (const std::string& text : columns[i].strings) {
        specifications[i].cast<py::tuple>()[3].cast<py::list>().append(py::bytes(text));
      }
    }
    return rows;
  }

 private:
  static core::RecordReader::Fill filler(const py::function& fill) {
    return [fill](core::RecordPlace place, char* data, std::size_t size) {
      const py::gil_scoped_acquire gil;
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      const auto room = py::memoryview::from_memory(data, static_cast<py::ssize_t>(size));
      return std::min(size, fill(place.file, place.number, place.offset, room).cast<std::size_t>());
    };
  }

  py::object decoded(std::string_view feature) {
    example_.decode(feature, values_);
    return to_python(values_);
  }

  py::object to_dict(const core::Record& record) {
    const auto key_of = [&](const core::Example::Entry& entry) {
      try {
        return py::str(entry.name);
      } catch (const py::error_already_set&) {
        throw RecordError(RecordError::Kind::kNotExample, record.place,
                          "is not a tf.train.Example, as a feature's name is not text");
      }
    };
    example_.parse(record);
    py::dict result;
    for (const auto& entry : example_.features()) result[key_of(entry)] = decoded(entry.message);
    for (const auto& entry : example_.sequences()) {
      const py::str key = key_of(entry);
      if (result.contains(key) && !py::isinstance(result[key], sequence_type_)) {
        throw RecordError(RecordError::Kind::kNotExample, record.place,
                          "has both a feature and a sequence '" + std::string(entry.name) + "'");
      }
      py::list steps = sequence_type_();
      for (const std::string_view step : example_.steps(entry.message)) steps.append(decoded(step));
      result[key] = steps;
    }
    return result;
  }

  core::RecordReader reader_;
  py::object sequence_type_;
  core::Example example_;
  Values values_;
};

// Takes the commonest values itself, and asks `normalise` to turn any other into one of those.
class Encoder {
 public:
  Encoder(py::function normalise, py::object sequence_type)
      : normalise_(std::move(normalise)), sequence_type_(std::move(sequence_type)) {}

  void encode(const py::dict& example, std::size_t number, std::string& out) {
    for (const auto& [key, value] : example) {
      held_.push_back(py::reinterpret_borrow<py::object>(key));
      const auto name = key.cast<std::string_view>();
      if (!PyList_CheckExact(value.ptr()) && PyList_Check(value.ptr()) &&
          py::isinstance(value, sequence_type_)) {
        std::vector<Values> steps;
        for (const py::handle step : value) take(number, key, step, steps.emplace_back());
        writer_.add_sequence(name, steps);
      } else {
        take(number, key, value, values_);
        writer_.add_feature(name, values_);
      }
    }
    writer_.finish(out);
    held_.clear();
  }

 private:
  void take(std::size_t number, py::handle key, py::handle value, Values& values) {
    if (try_take(value, values)) return;
    if (!try_take(normalise_(number, key, value), values)) throw py::type_error("not normalised");
  }

  bool try_take(py::handle value, Values& values) {
    values.reset(FeatureKind::kNone);
    if (add(value, values)) return true;
    if (PyList_Check(value.ptr()) || PyTuple_Check(value.ptr())) {
      for (const py::handle item : value) {
        if (!add(item, values)) return false;
      }
      return true;
    }
    return take_array(value, FeatureKind::kInt64, values.kind, values.integers) ||
           take_array(value, FeatureKind::kFloat, values.kind, values.floats);
  }

  template <class Number>
  static bool take_array(py::handle value, FeatureKind kind, FeatureKind& found,
                         std::vector<Number>& numbers) {
    using Array = py::array_t<Number, py::array::c_style>;
    // Not a subclass: a masked array's data is not its values.
    if (std::string_view(Py_TYPE(value.ptr())->tp_name) != "numpy.ndarray") return false;
    if (!py::isinstance<Array>(value)) return false;
    const auto array = py::reinterpret_borrow<py::array>(value);
    numbers.resize(static_cast<std::size_t>(array.size()));
    std::copy_n(static_cast<const char*>(array.data()), array.nbytes(),
                reinterpret_cast<char*>(numbers.data()));
    found = kind;
    return true;
  }

  bool add(py::handle value, Values& values) {
    const auto becomes = [&](FeatureKind kind) {
      if (values.kind == FeatureKind::kNone) values.kind = kind;
      return values.kind == kind;
    };
    PyObject* object = value.ptr();
    if (PyBytes_Check(object) || PyUnicode_Check(object)) {
      py::detail::make_caster<std::string_view> text;
      if (!text.load(value, false)) return false;
      held_.push_back(py::reinterpret_borrow<py::object>(value));
      values.strings.push_back(text);
      return becomes(FeatureKind::kBytes);
    }
    if (PyFloat_Check(object)) {
      const double wide = PyFloat_AsDouble(object);
      if (std::isfinite(wide) && std::abs(wide) > std::numeric_limits<float>::max()) return false;
      values.floats.push_back(static_cast<float>(wide));
      return becomes(FeatureKind::kFloat);
    }
    // NumPy's integers pass; its arrays, which are sequences, do not.
    if (PyIndex_Check(object) == 0 || PySequence_Check(object) != 0) return false;
    const long long integer = PyLong_AsLongLong(object);
    if (integer == -1 && PyErr_Occurred() != nullptr) {
      PyErr_Clear();
      return false;
    }
    values.integers.push_back(integer);
    return becomes(FeatureKind::kInt64);
  }

  py::function normalise_;
  py::object sequence_type_;
  core::ExampleWriter writer_;
  Values values_;
  std::vector<py::object> held_;  // What the writer borrows from.
};

// Returns the number of records. `emit` gets their bytes in pieces, and must not keep them.
std::size_t write(const py::iterable& examples, const py::function& emit,
                  const py::function& as_dict, py::function normalise, py::object sequence_type) {
  Encoder encoder(std::move(normalise), std::move(sequence_type));
  constexpr std::size_t kPieceSize = 8 << 20;  // Enough for the engine to use several threads.
  std::string bytes;
  bytes.reserve(2 * kPieceSize);
  const auto flush = [&] {
    emit(py::memoryview::from_memory(bytes.data(), static_cast<py::ssize_t>(bytes.size())));
    bytes.clear();
  };
  const auto is_plain = [](py::handle example) {
    if (!PyDict_CheckExact(example.ptr())) return false;
    for (const auto& item : py::reinterpret_borrow<py::dict>(example)) {
      if (!PyUnicode_Check(item.first.ptr()) || !PyUnicode_IS_ASCII(item.first.ptr())) return false;
    }
    return true;
  };
  std::size_t count = 0;
  for (const py::handle item : examples) {
    try {
      encoder.encode(is_plain(item) ? item.cast<py::dict>() : py::dict(as_dict(count, item)), count,
                     bytes);
    } catch (const std::length_error&) {
      throw RecordError(RecordError::Kind::kTooLarge, {0, count, 0}, "is too large");
    }
    ++count;
    if (bytes.size() >= kPieceSize) flush();
  }
  flush();
  return count;
}

void translate(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(std::move(thrown));
  } catch (const RecordError& error) {
    const char* kinds[] = {"damaged", "too large", "not an example", "feature"};
    const core::RecordPlace& place = error.place;
    py::set_error(py::module_::import("binweights._core").attr("records").attr("RecordFailure"),
                  py::make_tuple(kinds[static_cast<int>(error.kind)], place.file, place.number,
                                 place.offset, error.what()));
  }
}

void define(py::module_& parent) {
  py::module_ module = parent.def_submodule("records");
  module.attr("RecordFailure") = py::reinterpret_steal<py::object>(
      PyErr_NewException("binweights._core.records.RecordFailure", PyExc_Exception, nullptr));
  py::register_local_exception_translator(translate);
  py::class_<Reader>(module, "Reader")
      .def(py::init<std::size_t, const py::function&, py::object, std::size_t, std::uint64_t>())
      .def("__iter__", [](py::object self) { return self; })
      .def("__next__", &Reader::next)
      .def("fill_batch", &Reader::fill_batch);
  module.def("write", write);
  module.def("starts_with_record", core::starts_with_record);
}

const Topic kTopic(define);

}  // namespace
}  // namespace binweights::bindings
