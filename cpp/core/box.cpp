#include "box.hpp"

#include <cstdlib>

namespace binweights::core {
namespace {

constexpr std::size_t kNone = format::kMaxRank;

std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

struct Run {
  std::int64_t length = 1;
  std::size_t limit = kNone;  // The axis along which a larger piece would lengthen it.
};

// Gaps in the storage are ignored: a piece should follow the storage's order even so.
Run run_of(const Axes& box, const Extents& extents, std::int64_t Axis::* side) {
  Run run;
  for (std::size_t i = 0; i < box.size(); ++i) {
    if (extents[i] == box[i].extent) continue;
    if (run.limit == kNone || std::abs(box[i].*side) <= std::abs(box[run.limit].*side)) {
      run.limit = i;
    }
  }
  for (std::size_t i = 0; i < box.size() && run.limit != kNone; ++i) {
    if (i == run.limit || std::abs(box[i].*side) < std::abs(box[run.limit].*side)) {
      run.length *= extents[i];
    }
  }
  return run;
}

}  // namespace

// Starts from the grain, and keeps doubling the run that costs most.
Cut::Cut(const Axes& box, Extents grain, const CutRule& rule) : box_(box), extents_(grain) {
  std::int64_t size = 1;
  const bool whole = element_count(box) <= std::min(rule.preferred, rule.most);
  for (std::size_t i = 0; i < box.size(); ++i) {
    extents_[i] = whole ? box[i].extent : std::min(grain[i], box[i].extent);
    size *= extents_[i];
  }
  for (;;) {
    const Run in = run_of(box, extents_, &Axis::in);
    const Run out = run_of(box, extents_, &Axis::out);
    if (in.limit == kNone) break;
    const bool in_short = in.length < rule.in.long_run;
    const bool out_short = out.length < rule.out.long_run;
    const bool in_costs_more = rule.in.cost / static_cast<double>(in.length) >
                               rule.out.cost / static_cast<double>(out.length);
    const std::size_t i = (in_short != out_short ? in_short : in_costs_more) ? in.limit : out.limit;
    const std::int64_t others = size / extents_[i];
    const std::int64_t room =
        in_short || out_short ? rule.most : std::min(rule.preferred, rule.most);
    std::int64_t extent = std::min({2 * extents_[i], box[i].extent, room / others});
    if (extent < box[i].extent) extent -= extent % grain[i];
    if (extent <= extents_[i]) break;
    extents_[i] = extent;
    size = others * extent;
  }
  for (std::size_t i = 0; i < box.size(); ++i) {
    const std::int64_t pieces = divide_up(box[i].extent, extents_[i]);
    // Even out the pieces, in whole vectors, so that the last is no sliver.
    const std::int64_t step = grain[i] == 1 ? 32 : grain[i];
    extents_[i] = std::min(extents_[i], divide_up(divide_up(box[i].extent, pieces), step) * step);
    count_ *= pieces;
  }
}

Axes Cut::piece(std::int64_t number, Extents& start) const {
  Axes axes = box_;
  start = Extents(axes.size(), 0);
  for (std::size_t i = axes.size(); i-- > 0 && count_ > 1;) {
    const std::int64_t pieces = divide_up(box_[i].extent, extents_[i]);
    start[i] = number % pieces * extents_[i];
    axes[i].extent = std::min(extents_[i], box_[i].extent - start[i]);
    number /= pieces;
  }
  return axes;
}

}  // namespace binweights::core
