// Boxes of strided elements: how to walk them, and how to cut them into pieces.
#pragma once

#include <algorithm>
#include <array>
#include <binweights/format.hpp>
#include <cstddef>
#include <cstdint>

namespace binweights::core {

// One axis of a copy, with its stride on each side.
struct Axis {
  std::int64_t extent;
  std::int64_t in;
  std::int64_t out;
};

// A list with one item per axis, kept off the heap.
template <class T>
class PerAxis {
 public:
  PerAxis() {}  // NOLINT: zeroing the unused items would cost more than copying a tiny tensor.
  PerAxis(std::size_t size, T value) : size_(size) { std::fill(begin(), end(), value); }
  PerAxis(const PerAxis& other) { *this = other; }
  PerAxis& operator=(const PerAxis& other) {
    if (this == &other) return *this;
    size_ = other.size_;
    std::copy(other.begin(), other.end(), begin());
    return *this;
  }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() { return items_.data(); }
  T* end() { return begin() + size_; }
  const T* begin() const { return items_.data(); }
  const T* end() const { return begin() + size_; }
  T& operator[](std::size_t i) { return items_[i]; }
  const T& operator[](std::size_t i) const { return items_[i]; }
  T& back() { return items_[size_ - 1]; }
  const T& back() const { return items_[size_ - 1]; }
  void push_back(const T& item) { items_.at(size_++) = item; }
  T take(std::size_t i) {
    const T item = items_[i];
    std::copy(begin() + i + 1, end(), begin() + i);
    --size_;
    return item;
  }
  T take_back() { return items_[--size_]; }

 private:
  std::array<T, format::kMaxRank> items_;
  std::size_t size_ = 0;
};

using Axes = PerAxis<Axis>;  // Outermost first.
using Extents = PerAxis<std::int64_t>;

inline std::int64_t element_count(const Axes& axes) {
  std::int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.extent;
  return count;
}

// The same walk in the fewest axes.
inline Axes merged(const Axes& axes) {
  Axes fewer;
  for (const Axis& axis : axes) {
    if (axis.extent == 1) continue;
    if (!fewer.empty() && fewer.back().in == axis.in * axis.extent &&
        fewer.back().out == axis.out * axis.extent) {
      fewer.back() = {fewer.back().extent * axis.extent, axis.in, axis.out};
    } else {
      fewer.push_back(axis);
    }
  }
  return fewer;
}

// Gives one side the strides of a packed row-major array.
inline void pack(Axes& axes, std::int64_t Axis::* side, std::int64_t size) {
  for (std::size_t i = axes.size(); i-- > 0; size *= axes[i].extent) axes[i].*side = size;
}

// Takes off the inner axes along which one side is contiguous, and returns their element count.
inline std::int64_t take_run(Axes& axes, std::int64_t Axis::* side, std::int64_t size) {
  std::int64_t run = 1;
  while (!axes.empty() && (axes.back().extent == 1 || axes.back().*side == run * size)) {
    run *= axes.take_back().extent;
  }
  return run;
}

inline bool is_packed(Axes axes, std::int64_t Axis::* side, std::int64_t size) {
  take_run(axes, side, size);
  return axes.empty();
}

// Calls visit(in, out) with the offsets of each element, in row-major order. No axis is empty.
template <class Visit>
void for_each(const Axes& axes, Visit&& visit) {
  Extents index(axes.size(), 0);
  std::int64_t in = 0;
  std::int64_t out = 0;
  for (;;) {
    visit(in, out);
    std::size_t i = axes.size();
    for (; i > 0; --i) {
      const Axis& axis = axes[i - 1];
      if (++index[i - 1] < axis.extent) {
        in += axis.in;
        out += axis.out;
        break;
      }
      index[i - 1] = 0;
      in -= axis.in * (axis.extent - 1);
      out -= axis.out * (axis.extent - 1);
    }
    if (i == 0) return;
  }
}

// How to choose the shape of the pieces that a box is cut into. All counts are of elements.
struct CutRule {
  struct Side {
    double cost;            // Of starting a run, relative to the other side.
    std::int64_t long_run;  // Runs of this length make that cost negligible.
  };
  Side in;
  Side out;
  std::int64_t preferred;  // A piece grows past this only while a side's runs are short,
  std::int64_t most;       // and never past this, unless its grain does.
};

// A box cut into equal pieces, but for those at its far edges. They are numbered row-major.
class Cut {
 public:
  // Each extent of a piece is a multiple of `grain`, or the whole axis.
  Cut(const Axes& box, Extents grain, const CutRule& rule);

  std::int64_t count() const { return count_; }

  // Returns the axes of one piece, and sets `start` to its first element.
  Axes piece(std::int64_t number, Extents& start) const;

 private:
  Axes box_;
  Extents extents_;
  std::int64_t count_ = 1;
};

}  // namespace binweights::core
