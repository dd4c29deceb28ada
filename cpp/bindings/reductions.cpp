#include "../core/reductions.hpp"

#include "translate.hpp"

namespace binweights::bindings {
namespace {

// Returns reduce(tensors, settings), which runs without the GIL.
template <class Reduce>
auto run(const py::list& descriptions, const py::tuple& options, Reduce reduce) {
  const std::vector<core::Tensor> tensors = to_tensors(descriptions);
  const core::Settings settings = to_settings(options);
  const py::gil_scoped_release no_gil;
  return reduce(tensors, settings);
}

py::list summarize(const py::list& descriptions, const py::tuple& options) {
  py::list rows;
  for (const core::Summary& s : run(descriptions, options, core::summarize)) {
    rows.append(
        py::make_tuple(s.finite, s.low, s.high, s.mean, s.squares, s.zeros, s.nans, s.infinities));
  }
  return rows;
}

std::vector<core::Histogram> count_bins(const py::list& descriptions,
                                        const std::vector<core::Range>& ranges, std::int32_t bins,
                                        const py::tuple& options) {
  return run(descriptions, options, [&](const auto& tensors, const auto& settings) {
    return core::count_bins(tensors, ranges, bins, settings);
  });
}

py::list compare(const py::list& descriptions, double rtol, double atol, const py::tuple& options) {
  const auto reduce = [&](const auto& tensors, const auto& settings) {
    return core::compare(tensors, {rtol, atol}, settings);
  };
  py::list rows;
  for (const core::Difference& d : run(descriptions, options, reduce)) {
    rows.append(py::make_tuple(d.beyond, d.invalid, d.counted, d.largest, d.largest_relative,
                               d.relative_sum));
  }
  return rows;
}

void define(py::module_& module) {
  module.def("summarize", summarize);
  module.def("count_bins", count_bins);
  module.def("compare", compare);
}

const Topic kTopic(define);

}  // namespace
}  // namespace binweights::bindings
