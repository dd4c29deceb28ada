#include "copier.hpp"

#include <cstdlib>
#include <cstring>

namespace binweights::core {
namespace {

// Adds an outer axis to a table of offsets.
void extend(std::vector<std::int64_t>& offsets, std::int64_t extent, std::int64_t stride) {
  const std::size_t inner = offsets.size();
  offsets.resize(inner * static_cast<std::size_t>(extent));
  const std::size_t size = offsets.size();
  std::int64_t* table = offsets.data();
  if (inner == 1) {
    std::int64_t offset = 0;
    for (std::size_t i = 0; i < size; ++i, offset += stride) table[i] = offset;
  } else {
    for (std::size_t i = inner; i < size; ++i) table[i] = table[i - inner] + stride;
  }
}

void tabulate(std::vector<std::int64_t>& offsets, const Axes& inner_first,
              std::int64_t Axis::* side) {
  offsets.assign(1, 0);
  for (const Axis& axis : inner_first) extend(offsets, axis.extent, axis.*side);
}

// The axis that continues a contiguous run of `bytes` on one side, either way, or axes.size().
std::size_t continuation(const Axes& axes, std::int64_t Axis::* side, std::int64_t bytes) {
  std::size_t i = 0;
  while (i < axes.size() && std::abs(axes[i].*side) != bytes) ++i;
  return i;
}

// Takes an axis off, walked in the direction that ascends on one side.
Axis take_ascending(Axes& axes, std::size_t i, std::int64_t Axis::* side, const std::byte*& in,
                    std::byte*& out) {
  const Axis axis = axes.take(i);
  if (axis.*side > 0) return axis;
  in += axis.in * (axis.extent - 1);
  out += axis.out * (axis.extent - 1);
  return {axis.extent, -axis.in, -axis.out};
}

// An element of `size` bytes moves as two parts that overlap, unless it is one part.
template <std::size_t kPart>
void copy_along(const std::byte* in, std::byte* out, const Axis axis, std::int64_t size) {
  const std::int64_t second = size - std::int64_t{kPart};
  if (second == 0) {
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < axis.extent; ++i) {
      std::memcpy(out + i * axis.out, in + i * axis.in, kPart);
    }
    return;
  }
  for (std::int64_t i = 0; i < axis.extent; ++i) {
    std::memcpy(out + i * axis.out, in + i * axis.in, kPart);
    std::memcpy(out + i * axis.out + second, in + i * axis.in + second, kPart);
  }
}

}  // namespace

void Copier::copy(const std::byte* in, std::byte* out, Axes axes, std::int64_t size) {
  std::sort(axes.begin(), axes.end(),
            [](const Axis& a, const Axis& b) { return std::abs(a.out) > std::abs(b.out); });
  axes = merged(axes);
  // What is contiguous on both sides is one larger element.
  if (!axes.empty() && axes.back().in == size && axes.back().out == size) {
    size *= axes.take_back().extent;
  }
  if (axes.empty() || size > 64) {
    for_each(axes, [&](std::int64_t from, std::int64_t to) {
      std::memcpy(out + to, in + from, static_cast<std::size_t>(size));
    });
    return;
  }
  const bool is_lane = size <= 8 && (size & (size - 1)) == 0;
  if (is_lane && (weave(in, out, axes, size) || transpose(in, out, axes, size))) return;
  if (size < 2) return copy_elements<1>(in, out, axes, size);
  if (size < 4) return copy_elements<2>(in, out, axes, size);
  if (size < 8) return copy_elements<4>(in, out, axes, size);
  if (size < 16) return copy_elements<8>(in, out, axes, size);
  if (size < 32) return copy_elements<16>(in, out, axes, size);
  copy_elements<32>(in, out, axes, size);
}

// A matrix of up to four rows or columns has no square blocks that would fill a vector.
bool Copier::weave(const std::byte* in, std::byte* out, Axes axes, std::int64_t size) const {
  if (axes.back().out != size) return false;
  const Axis row = axes.take_back();
  const std::size_t i = continuation(axes, &Axis::in, size);
  if (i == axes.size() || axes[i].in != size) return false;
  const Axis column = axes.take(i);
  const bool joins = row.extent <= 4 && column.out == row.extent * size;
  const Axis& few = joins ? row : column;
  const Axis& many = joins ? column : row;
  if (many.extent < 64 || few.extent > 4 || !(joins || row.in == column.extent * size))
    return false;
  for_each(axes, [&](std::int64_t from, std::int64_t to) {
    kernels_.weave({in + from, out + to, joins, joins ? few.in : few.out,
                    static_cast<std::size_t>(few.extent), static_cast<std::size_t>(many.extent),
                    static_cast<std::size_t>(size)});
  });
  return true;
}

// Treats the axes that are contiguous in the input as the columns of a matrix, and those that are
// contiguous in the output as its rows. Short axes, such as a kernel's 3 x 3, thus join long ones.
bool Copier::transpose(const std::byte* in, std::byte* out, Axes axes, std::int64_t size) {
  Axes row_axes;
  Axes column_axes;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  for (;;) {
    const std::size_t row_axis = continuation(axes, &Axis::out, rows * size);
    const std::size_t column_axis = continuation(axes, &Axis::in, columns * size);
    if (row_axis < axes.size() && (rows <= columns || column_axis == axes.size())) {
      row_axes.push_back(take_ascending(axes, row_axis, &Axis::out, in, out));
      rows *= row_axes.back().extent;
    } else if (column_axis < axes.size()) {
      column_axes.push_back(take_ascending(axes, column_axis, &Axis::in, in, out));
      columns *= column_axes.back().extent;
    } else {
      break;
    }
  }
  if (rows < 2 || columns < 2 || rows * columns < 64) return false;
  tabulate(in_offsets_, row_axes, &Axis::in);
  tabulate(out_offsets_, column_axes, &Axis::out);
  for_each(axes, [&](std::int64_t from, std::int64_t to) {
    kernels_.transpose({in + from, out + to, in_offsets_.data(), out_offsets_.data(),
                        in_offsets_.size(), out_offsets_.size(), static_cast<std::size_t>(size)});
  });
  return true;
}

// Short inner axes go into a table of offsets, so that the inner loop is long for any shape.
template <std::size_t kPart>
void Copier::copy_elements(const std::byte* in, std::byte* out, Axes axes, std::int64_t size) {
  Axes short_axes;
  while (!axes.empty() && axes.back().extent * element_count(short_axes) < 64) {
    short_axes.push_back(axes.take_back());
  }
  tabulate(in_offsets_, short_axes, &Axis::in);
  tabulate(out_offsets_, short_axes, &Axis::out);
  const Axis inner = axes.empty() ? Axis{1, 0, 0} : axes.take_back();
  // Each entry of the table is a pass, so the passes go over stretches that stay in the cache.
  const std::int64_t stretch = short_axes.empty() ? inner.extent : 128;
  for_each(axes, [&](std::int64_t from, std::int64_t to) {
    for (std::int64_t i = 0; i < inner.extent; i += stretch) {
      const Axis loop = {std::min(stretch, inner.extent - i), inner.in, inner.out};
      for (std::size_t k = 0; k < in_offsets_.size(); ++k) {
        copy_along<kPart>(in + from + i * loop.in + in_offsets_[k],
                          out + to + i * loop.out + out_offsets_[k], loop, size);
      }
    }
  });
}

}  // namespace binweights::core
