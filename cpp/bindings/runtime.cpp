// The runtime, for binweights/model.py, which checks the arguments and words the failures.
#include <pybind11/numpy.h>

#include <algorithm>
#include <binweights/runtime.hpp>
#include <optional>

#include "../core/operators.hpp"
#include "translate.hpp"

namespace binweights::bindings {
namespace {

using Floats = py::array_t<float, py::array::c_style>;
using Lengths = std::vector<std::uint32_t>;

void require(Error error, std::string_view layer = "") {
  if (error == Error::kOk) return;
  const py::object failure =
      py::module_::import("binweights._core").attr("runtime").attr("Failure");
  py::set_error(failure, py::make_tuple(static_cast<int>(error), describe(error), layer));
  throw py::error_already_set();
}

// A .bin with a graph, in a buffer that it keeps alive.
struct File {
  File(const py::buffer& data, bool verify) : buffer(data.request()) {
    Result<Reader> opened = Error::kOk;
    {
      const py::gil_scoped_release no_gil;
      opened = Reader::open(buffer.ptr, static_cast<std::size_t>(buffer.size * buffer.itemsize),
                            verify ? Check::kEverything : Check::kIndex);
    }
    require(opened.error());
    reader = *opened;
    const auto found = runtime::Graph::open(reader);
    require(found.error());
    graph = *found;
  }

  py::dict inputs() const {
    py::dict shapes;
    for (std::size_t i = 0; i < graph.input_count(); ++i) {
      const runtime::Node node = graph.node(i);
      const std::int32_t rank = std::clamp<std::int32_t>(node.parameters[0], 0, runtime::kMaxAxes);
      shapes[py::cast(graph.name(i))] =
          std::vector(node.parameters + 1, node.parameters + 1 + rank);
    }
    if (shapes.size() != graph.input_count()) require(Error::kBadGraph);
    return shapes;
  }

  bool is_stateful() const {
    for (std::size_t i = 0; i < graph.size(); ++i) {
      const runtime::Node node = graph.node(i);
      const bool is_recurrent = static_cast<runtime::Op>(node.op) == runtime::Op::kRecurrent;
      if (is_recurrent && node.parameters[runtime::kStateful] != 0) return true;
    }
    return false;
  }

  py::dict metadata() const {
    py::dict items;
    for (const Metadata item : reader.metadata()) items[py::cast(item.key)] = item.value;
    return items;
  }

  py::bytes graph_bytes() const {
    const auto bytes = reader.attachment("graph")->bytes();
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  py::buffer_info buffer;
  Reader reader;
  runtime::Graph graph;
};

// A Model with its arena. One thread at a time may use it.
class Plan {
 public:
  // Without `allocate`, the plan only knows its arena's size.
  Plan(const File& file, const std::vector<Lengths>& shapes, const std::vector<std::string>& layers,
       bool carry_state, std::string_view instruction_set, bool allocate)
      : reader_(file.reader) {
    const std::vector<Span<const std::uint32_t>> spans(shapes.begin(), shapes.end());
    const std::vector<std::string_view> names(layers.begin(), layers.end());
    const ModelOptions options = {spans, names, carry_state};
    const auto operators = core::operators_named(instruction_set);
    Error error = model_.prepare(reader_, operators, nullptr, 0, options);
    for (int tries = allocate ? 2 : 1; tries != 0 && error == Error::kArenaTooSmall; --tries) {
      const std::size_t size = model_.arena_size();
      arena_ = py::array_t<std::uint8_t>(static_cast<py::ssize_t>(size));
      error = model_.prepare(reader_, operators, arena_->mutable_data(), size, options);
    }
    if (allocate || error != Error::kArenaTooSmall) require(error, model_.failed_layer());
  }

  std::size_t arena_size() const { return model_.arena_size(); }
  std::size_t state_size() const { return model_.state().size(); }

  // Each array has a row for each member of the batch. `state` is updated.
  std::vector<Floats> run(const std::vector<Floats>& inputs, std::optional<Floats> state) {
    const py::ssize_t batch = inputs.at(0).shape(0);
    const auto fits = [batch](const Floats& array, Span<float> row) {
      return array.size() == batch * static_cast<py::ssize_t>(row.size());
    };
    bool sound = inputs.size() == model_.input_count() && (!state || fits(*state, model_.state()));
    for (std::size_t i = 0; i < inputs.size(); ++i)
      sound &= fits(inputs[i], model_.input(i).values);
    if (!sound) throw py::value_error("the arrays are not those that were planned for");

    std::vector<Floats> outputs;
    for (std::size_t i = 0; i < model_.output_count(); ++i) {
      const auto lengths = model_.output(i).shape;
      std::vector<py::ssize_t> shape(1 + lengths.size(), batch);
      std::copy(lengths.begin(), lengths.end(), shape.begin() + 1);
      outputs.emplace_back(std::move(shape));
    }
    float* states = state ? state->mutable_data() : nullptr;
    for (std::size_t row = 0; row < static_cast<std::size_t>(batch); ++row) {
      const Error error = run_row(inputs, row, states, outputs);
      require(error, model_.failed_layer());
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    }
    return outputs;
  }

  float self_test() {
    const Result<float> result = binweights::self_test(reader_, model_);
    require(result.error());
    return *result;
  }

 private:
  Error run_row(const std::vector<Floats>& inputs, std::size_t row, float* states,
                std::vector<Floats>& outputs) {
    const py::gil_scoped_release no_gil;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Span<float> to = model_.input(i).values;
      std::copy_n(inputs[i].data() + row * to.size(), to.size(), to.data());
    }
    const Span<float> state = model_.state();
    if (states != nullptr) std::copy_n(states + row * state.size(), state.size(), state.data());
    const Error error = model_.run();
    if (error != Error::kOk) return error;
    if (states != nullptr) std::copy(state.begin(), state.end(), states + row * state.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Span<float> from = model_.output(i).values;
      std::copy(from.begin(), from.end(), outputs[i].mutable_data() + row * from.size());
    }
    return Error::kOk;
  }

  Reader reader_;
  Model model_;
  // NumPy asks for huge pages, which spares a large model's first run most of its page faults.
  std::optional<py::array_t<std::uint8_t>> arena_;
};

void define(py::module_& parent) {
  py::module_ module = parent.def_submodule("runtime");
  module.attr("Failure") = py::reinterpret_steal<py::object>(
      PyErr_NewException("binweights._core.runtime.Failure", PyExc_Exception, nullptr));
  for (const auto& [name, error] : {std::pair{"NOT_BINWEIGHTS", Error::kNotBinweights},
                                    {"NEWER_VERSION", Error::kUnsupportedVersion},
                                    {"OUT_OF_RANGE", Error::kOutOfRange},
                                    {"NO_GRAPH", Error::kNoGraph},
                                    {"BAD_INPUT_SHAPE", Error::kBadInputShape},
                                    {"NO_SELF_TEST", Error::kNoSelfTest},
                                    {"SELF_TEST_FAILED", Error::kSelfTestFailed},
                                    {"TOO_LARGE", Error::kModelTooLarge}}) {
    module.attr(name) = static_cast<int>(error);
  }
  py::class_<File>(module, "File")
      .def(py::init<const py::buffer&, bool>())
      .def("inputs", &File::inputs)
      .def("is_stateful", &File::is_stateful)
      .def("metadata", &File::metadata)
      .def("graph", &File::graph_bytes);
  py::class_<Plan>(module, "Plan")
      .def(py::init<const File&, const std::vector<Lengths>&, const std::vector<std::string>&, bool,
                    std::string_view, bool>(),
           py::keep_alive<1, 2>())
      .def("arena_size", &Plan::arena_size)
      .def("state_size", &Plan::state_size)
      .def("run", &Plan::run)
      .def("self_test", &Plan::self_test);
}

const Topic kTopic(define);

}  // namespace
}  // namespace binweights::bindings
