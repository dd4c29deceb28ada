// Dense layers, convolutions and transposed convolutions, all as matrix products.
#pragma once

#include "matrix.hpp"
#include "window.hpp"

namespace binweights::runtime {
inline namespace BINWEIGHTS_ISA {

// Positions go through in bands, whose inputs and outputs stay in the cache from one block of
// weights to the next. Bands are larger where each has to fill the panels again.
constexpr size_t band_size(size_t panel) noexcept { return panel != 0 ? 840 : 96; }

inline Error check_dense(const Call& call, Needs& needs) noexcept {
  const Dims& in = call.operands[0].dims;
  const Operand& kernel = call.operands[kKernel];
  if (kernel.dims.rank != 2) return Error::kBadGraph;
  if (kernel.dims.n[2] != in.n[3]) return Error::kBadInputShape;
  needs.n[3] = kernel.dims.n[3];
  needs.scratch = panel_size(kernel, kernel.dims.n[3], in.count / in.n[3]);
  return check_finish(call, needs);
}

inline bool run_dense(const Call& call) noexcept {
  const Operand& kernel = call.operands[kKernel];
  const size_t depth = kernel.dims.n[2];
  const size_t columns = kernel.dims.n[3];
  const size_t rows = call.dims.count / columns;
  float* scratch = call.scratch;
  const Finish finish = finish_of(call, scratch);
  const size_t panel = panel_size(kernel, columns, rows);
  for (size_t row = 0; row < rows; row += band_size(panel)) {
    multiply(matrix_product(input(call) + row * depth, smaller(band_size(panel), rows - row),
                            kernel, call.out + row * columns, &finish,
                            panel != 0 ? scratch : nullptr));
  }
  return true;
}

// How a convolution is run. Its kernel is (height, width, in / groups, out).
struct Convolution {
  Sweep y, x;
  size_t panel;
  size_t band_rows;  // Of the output.
  bool pads;         // Whether each band is first copied, with its border of zeros.
};

inline Convolution convolution_of(const Call& call) noexcept {
  const Operand& kernel = call.operands[kKernel];
  Convolution c = {sweep_of(call, 0), sweep_of(call, 1), 0, 0, false};
  const size_t height = c.y.out;
  const size_t width = c.x.out;
  c.panel = panel_size(kernel, kernel.dims.n[3], std::uint64_t{height} * width);
  const size_t most = larger<size_t>(band_size(c.panel) / width, 2);
  const size_t bands = (height + most - 1) / most;
  c.band_rows = (height + bands - 1) / bands;
  c.pads = c.y.before != 0 || c.x.before != 0 || span_of(c.y, height) > c.y.in ||
           span_of(c.x, width) > c.x.in;
  return c;
}

inline bool kernel_fits_window(const Call& call) noexcept {
  const Dims& kernel = call.operands[kKernel].dims;
  return kernel.count != 0 && kernel.n[0] == std::uint32_t(call.parameters[kSize]) &&
         kernel.n[1] == std::uint32_t(call.parameters[kSize + 1]);
}

inline constexpr size_t kGroups = 11;  // A parameter.

inline Error check_conv(const Call& call, Needs& needs) noexcept {
  const Dims& kernel = call.operands[kKernel].dims;
  const std::int32_t groups = call.parameters[kGroups];
  if (!kernel_fits_window(call) || groups < 1 || kernel.n[3] % size_t(groups) != 0)
    return Error::kBadGraph;
  const std::int64_t channels = needs.n[3];
  if (channels != std::int64_t{groups} * kernel.n[2]) return Error::kBadInputShape;
  if (const Error error = check_window(call, needs); error != Error::kOk) return error;
  needs.n[3] = kernel.n[3];
  const Convolution c = convolution_of(call);
  needs.scratch = c.panel;
  if (c.pads) {
    const std::uint64_t cells = std::uint64_t{span_of(c.y, c.band_rows)} * span_of(c.x, c.x.out);
    if (cells > kMaxValues) return Error::kModelTooLarge;
    needs.scratch += cells * call.operands[0].dims.n[3];
    // A band's output then lands only on rows that have been copied already.
    if (c.y.stride == 1 && c.y.out == c.y.in && c.y.before < c.y.extent) needs.replaces |= 1;
  }
  needs.can_feed = !has(call, kResidual);
  // Sums that take a single block are not stored until the residual has been read.
  if (kernel.n[0] * kernel.n[1] <= kMaxPieces && kernel.count / kernel.n[3] <= kPanelDepth) {
    needs.replaces |= 1 << kResidual;
  }
  return check_finish(call, needs);
}

// Copies what the output rows from `row` on read, padding included. The rows that the band before
// also read come from that band, since the output may have replaced them in the input.
inline void copy_band(const Call& call, const Convolution& c, size_t row, size_t rows,
                      float* band) noexcept {
  const size_t channels = call.operands[0].dims.n[3];
  const size_t length = span_of(c.x, c.x.out) * channels;
  const size_t left = smaller(c.x.before, span_of(c.x, c.x.out)) * channels;
  const size_t inside = smaller(c.x.in * channels, length - left);
  const size_t shared = row != call.first_row ? larger(c.y.extent, c.y.stride) - c.y.stride : 0;
  if (shared != 0) {
    std::memmove(band, band + c.band_rows * c.y.stride * length, shared * length * sizeof(float));
    band += shared * length;
  }
  size_t y = row * c.y.stride + shared - c.y.before;  // In the leading padding, wraps round.
  for (size_t count = span_of(c.y, rows) - shared; count != 0; --count, ++y, band += length) {
    if (y >= c.y.in) {
      clear(band, length);
      continue;
    }
    clear(band, left);
    copy(band + left, input(call) + y * c.x.in * channels, inside);
    clear(band + left + inside, length - left - inside);
  }
}

inline bool run_conv(const Call& call) noexcept {
  const Convolution c = convolution_of(call);
  const Operand& kernel = call.operands[kKernel];
  const size_t channels = call.operands[0].dims.n[3];
  const size_t filters = kernel.dims.n[3];
  const size_t groups = size_parameter(call, kGroups);
  const size_t pitch = (c.pads ? span_of(c.x, c.x.out) : c.x.in) * channels;
  float* scratch = call.scratch;
  const Finish finish = finish_of(call, scratch);
  float* band = scratch + c.panel;

  Product p =
      matrix_product(nullptr, 0, kernel, nullptr, &finish, c.panel != 0 ? scratch : nullptr);
  p.rows = {0, c.x.out, c.y.stride * pitch, c.x.stride * channels};
  p.taps = {c.y.size, c.x.size, c.y.dilation * pitch, c.x.dilation * channels};
  p.depth = kernel.dims.n[2];
  if (p.taps.across == p.depth) {  // A row of the window is one run of floats.
    p.depth *= p.taps.width;
    p.taps.width = 1;
  }
  p.columns = filters / groups;
  p.out_down = c.x.out * filters;
  for (size_t row = call.first_row; row < call.end_row; row += c.band_rows) {
    p.rows.height = smaller<size_t>(c.band_rows, call.end_row - row);
    if (c.pads) copy_band(call, c, row, p.rows.height, band);
    for (size_t group = 0; group < groups; ++group) {
      p.first = p.channel = group * p.columns;
      p.in = (c.pads ? band : input(call) + row * p.rows.down) + group * kernel.dims.n[2];
      p.out = call.out + (row - call.first_row) * p.out_down + p.channel;
      multiply(p);
    }
  }
  return true;
}

// The kernel is (height, width, out / groups, in). The window's padding is cropped off the output.
inline Error check_conv_transpose(const Call& call, Needs& needs) noexcept {
  const Dims& kernel = call.operands[kKernel].dims;
  const std::int32_t groups = call.parameters[kGroups];
  if (!is_window(call, -kMaxWindow) || !kernel_fits_window(call) || groups < 1 ||
      kernel.n[3] % size_t(groups) != 0) {
    return Error::kBadGraph;
  }
  if (!is_image(call.operands[0].dims) || needs.n[3] != kernel.n[3]) return Error::kBadInputShape;
  for (size_t axis = 0; axis < 2; ++axis) {
    const std::int32_t* p = call.parameters + axis;
    needs.n[1 + axis] = (needs.n[1 + axis] - 1) * p[kStride] + (p[kSize] - 1) * p[kDilation] + 1 -
                        p[kBefore] - p[kAfter];
  }
  needs.n[3] = std::int64_t{kernel.n[2]} * groups;
  needs.scratch = room_for_panel(kernel.n[3] / size_t(groups), kernel.n[2]);
  return check_finish(call, needs);
}

// The inputs [first, first + count) that one tap carries into the output, the first of them to
// `to`.
struct Reach {
  size_t first, count, to;
};

inline Reach reach_of(const Call& call, size_t axis, std::int32_t tap) noexcept {
  const std::int32_t* p = call.parameters + axis;
  const std::int32_t stride = p[kStride];
  const std::int32_t shift = tap * p[kDilation] - p[kBefore];
  const std::int32_t room = static_cast<std::int32_t>(call.dims.n[1 + axis]) - shift;
  const std::int32_t first = shift < 0 ? (stride - 1 - shift) / stride : 0;
  const auto length = static_cast<std::int32_t>(call.operands[0].dims.n[1 + axis]);
  const std::int32_t end = smaller(length, (room + stride - 1) / stride);
  return {size_t(first), size_t(larger<std::int32_t>(end - first, 0)),
          size_t(first * stride + shift)};
}

inline bool run_conv_transpose(const Call& call) noexcept {
  const Dims& in = call.operands[0].dims;
  const Operand& kernel = call.operands[kKernel];
  const size_t channels = in.n[3];
  const size_t filters = call.dims.n[3];
  const size_t groups = size_parameter(call, kGroups);
  const size_t pitch = call.dims.n[2] * filters;
  float* scratch = call.scratch;
  const Finish finish = finish_of(call, scratch);
  clear(call.out, call.dims.count);

  Product p = matrix_product(nullptr, 0, kernel, nullptr, nullptr, scratch);
  p.transposed = true;
  p.depth = channels / groups;
  p.columns = kernel.dims.n[2];
  p.out_down = size_parameter(call, kStride) * pitch;
  p.out_across = size_parameter(call, kStride + 1) * filters;
  for (size_t tap = 0; tap < kernel.dims.n[0] * kernel.dims.n[1]; ++tap) {
    const Reach y = reach_of(call, 0, static_cast<std::int32_t>(tap / kernel.dims.n[1]));
    const Reach x = reach_of(call, 1, static_cast<std::int32_t>(tap % kernel.dims.n[1]));
    p.rows = {y.count, x.count, in.n[2] * channels, channels};
    for (size_t group = 0; group < groups && y.count * x.count != 0; ++group) {
      p.first = tap * p.columns * channels + group * p.depth;
      p.in = input(call) + y.first * p.rows.down + x.first * channels + group * p.depth;
      p.out = call.out + y.to * pitch + x.to * filters + group * p.columns;
      multiply_tiles(p);
    }
  }
  finish_all(call, finish, call.out);
  return true;
}

inline constexpr Operator kDense = {Op::kDense, Sharing::kNever, check_dense, run_dense};
inline constexpr Operator kConv = {Op::kConv, Sharing::kNever, check_conv, run_conv};
inline constexpr Operator kConvTranspose = {Op::kConvTranspose, Sharing::kNever,
                                            check_conv_transpose, run_conv_transpose};

}  // namespace BINWEIGHTS_ISA
}  // namespace binweights::runtime
