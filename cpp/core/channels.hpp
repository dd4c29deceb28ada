// Which of a tensor's scales or factors goes with the value at each position.
#pragma once

#include <stdexcept>

#include "box.hpp"

namespace binweights::core {

class Channels {
 public:
  // Adjacent values that share a channel or, if `stepping`, that have adjacent ones.
  struct Span {
    std::int64_t first;  // Counted from the start of the run.
    std::size_t count;
    std::int64_t channel;
    bool stepping;
  };

  Channels() = default;

  // In the axes, `in` is the stride of positions, which descends, and `out` that of channels.
  // Position 0 has channel `first`, and adjacent values are `pitch` positions apart.
  Channels(const Axes& axes, std::int64_t first, std::int64_t pitch)
      : axes_(merged(axes)), first_(first), pitch_(pitch) {
    if (axes_.empty() || axes_.back().in != pitch || axes_.back().out < 0 || axes_.back().out > 1) {
      axes_.push_back({1, pitch, 0});
    }
  }

  // Whether all channels are in [0, count).
  bool lie_within(std::int64_t count) const {
    std::int64_t low = first_;
    std::int64_t high = first_;
    for (const Axis& axis : axes_) {
      if (axis.in <= 0) return false;
      (axis.out < 0 ? low : high) += axis.out * (axis.extent - 1);
    }
    return !axes_.empty() && low >= 0 && high < count;
  }

  // Calls visit(Span) for the run of `count` adjacent values from `position`, in order.
  template <class Visit>
  void for_each_span(std::int64_t position, std::int64_t count, Visit&& visit) const {
    for (std::int64_t done = 0; done < count;) {
      std::int64_t rest = position + done * pitch_;
      std::int64_t channel = first_;
      std::int64_t index = 0;
      for (const Axis& axis : axes_) {
        index = rest / axis.in;
        if (rest < 0 || index >= axis.extent) throw std::invalid_argument("a value has no channel");
        rest -= index * axis.in;
        channel += index * axis.out;
      }
      const std::int64_t length = std::min(count - done, axes_.back().extent - index);
      visit(Span{done, static_cast<std::size_t>(length), channel, axes_.back().out != 0});
      done += length;
    }
  }

 private:
  Axes axes_;
  std::int64_t first_ = 0;
  std::int64_t pitch_ = 1;
};

}  // namespace binweights::core
