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

// The axis that continues a contiguous run of `bytes` on one side, or axes.size().
std::size_t continuation(const Axes& axes, std::int64_t Axis::* side, std::int64_t bytes) {
  std::size_t i = 0;
  while (i < axes.size() && axes[i].*side != bytes) ++i;
  return i;
}

}  // namespace

void Copier::copy(const std::byte* in, std::byte* out, Axes axes, std::int64_t size) {
  std::sort(axes.begin(), axes.end(),
            [](const Axis& a, const Axis& b) { return std::abs(a.out) > std::abs(b.out); });
  axes = merged(axes);
  if (!axes.empty() && axes.back().in == size && axes.back().out == size) {
    const std::int64_t run = axes.back().extent * size;
    if (run >= 8 * size || axes.size() == 1) {
      axes.take_back();
      for_each(axes, [&](std::int64_t from, std::int64_t to) {
        std::memcpy(out + to, in + from, static_cast<std::size_t>(run));
      });
      return;
    }
  }
  if (transpose(in, out, axes, size)) return;
  switch (size) {
    case 1: copy_elements<1>(in, out, axes); break;
    case 2: copy_elements<2>(in, out, axes); break;
    case 4: copy_elements<4>(in, out, axes); break;
    case 8: copy_elements<8>(in, out, axes); break;
    default: copy_elements<16>(in, out, axes); break;
  }
}

// Treats the axes that are contiguous in the input as the columns of a matrix, and those that are
// contiguous in the output as its rows. Short axes, such as a kernel's 3 x 3, thus join long ones.
bool Copier::transpose(const std::byte* in, std::byte* out, Axes axes, std::int64_t size) {
  in_offsets_.assign(1, 0);
  out_offsets_.assign(1, 0);
  for (;;) {
    const auto rows = static_cast<std::int64_t>(in_offsets_.size());
    const auto columns = static_cast<std::int64_t>(out_offsets_.size());
    const std::size_t row_axis = continuation(axes, &Axis::out, rows * size);
    const std::size_t column_axis = continuation(axes, &Axis::in, columns * size);
    if (row_axis < axes.size() && (rows <= columns || column_axis == axes.size())) {
      const Axis axis = axes.take(row_axis);
      extend(in_offsets_, axis.extent, axis.in);
    } else if (column_axis < axes.size()) {
      const Axis axis = axes.take(column_axis);
      extend(out_offsets_, axis.extent, axis.out);
    } else {
      break;
    }
  }
  const std::size_t rows = in_offsets_.size();
  const std::size_t columns = out_offsets_.size();
  if (size > 8 || rows < 2 || columns < 2 || rows * columns < 64) return false;
  for_each(axes, [&](std::int64_t from, std::int64_t to) {
    kernels_.transpose({in + from, out + to, in_offsets_.data(), out_offsets_.data(), rows, columns,
                        static_cast<std::size_t>(size)});
  });
  return true;
}

// Short inner axes go into a table of offsets, so that the inner loop is long for any shape.
template <std::size_t kSize>
void Copier::copy_elements(const std::byte* in, std::byte* out, Axes axes) {
  in_offsets_.assign(1, 0);
  out_offsets_.assign(1, 0);
  while (!axes.empty() && axes.back().extent * static_cast<std::int64_t>(in_offsets_.size()) < 64) {
    const Axis axis = axes.take_back();
    extend(in_offsets_, axis.extent, axis.in);
    extend(out_offsets_, axis.extent, axis.out);
  }
  const Axis inner = axes.empty() ? Axis{1, 0, 0} : axes.take_back();
  for_each(axes, [&](std::int64_t from, std::int64_t to) {
    const Axis loop = inner;  // A local copy, which the stores below cannot alias.
    for (std::size_t k = 0; k < in_offsets_.size(); ++k) {
      const std::byte* source = in + from + in_offsets_[k];
      std::byte* target = out + to + out_offsets_[k];
      for (std::int64_t i = 0; i < loop.extent; ++i) {
        std::memcpy(target + i * loop.out, source + i * loop.in, kSize);
      }
    }
  });
}

}  // namespace binweights::core
