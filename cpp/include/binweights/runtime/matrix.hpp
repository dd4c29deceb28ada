// The matrix product behind dense, convolutional and recurrent layers.
//
// A tile of sums stays in registers while it runs down the weights, which are read where they
// lie. Weights that are not float32, or whose rows lie far apart, go a panel at a time through
// scratch space instead. A single row of input streams the weights in their stored order.
#pragma once

#include "finish.hpp"

namespace binweights::runtime {
inline namespace BINWEIGHTS_ISA {

// A tile fills the register file, but for one row of weights and one input.
#if BINWEIGHTS_VECTOR_BYTES == 64 || (defined(__aarch64__) && defined(__ARM_NEON))
inline constexpr size_t kTileRows = 6, kTileVectors = 4;
#elif defined(__SSE2__) || defined(__ARM_NEON)
inline constexpr size_t kTileRows = 6, kTileVectors = 2;
#else
inline constexpr size_t kTileRows = 4, kTileVectors = 1;
#endif
inline constexpr size_t kTileColumns = kTileVectors * kLanes;
inline constexpr size_t kPanelColumns = 64;  // The widest tile of any CPU.
inline constexpr size_t kPanelDepth = 256;
inline constexpr size_t kMaxPieces = 16;

// Evenly spaced positions, `height` by `width`. The steps are in floats.
struct Grid {
  size_t height, width;
  size_t down, across;
};

// For each position of `rows`, `columns` sums of products. The inputs of a position are a run of
// `depth` floats at each position of `taps`, and the weights have a row for each of those floats.
struct Product {
  const float* in;
  Grid rows;
  Grid taps;
  size_t depth;
  const Operand* weights;
  size_t first;   // The element of the weights at the first row and column.
  size_t stride;  // From one row of the weights to the next, or if `transposed`, one column.
  size_t columns;
  float* out;
  size_t out_down, out_across;
  const Finish* finish;  // Null to add the sums to what `out` holds.
  size_t channel;        // Of the first column, for the finish.
  float* panel;          // Null to read the weights in place. See panel_size.
  bool transposed;
};

// Whether the weights can be read as a stream, with any scales applied to the finished sums.
inline bool can_stream(const Operand& weights, size_t stride) noexcept {
  return weights.dtype != DType::kInt8 || weights.scale_count == 1 ||
         (weights.scale_run == 1 && weights.scale_count == stride);
}

inline size_t element_size(const Operand& weights) noexcept {
  return weights.dtype == DType::kFloat32 ? 4 : weights.dtype == DType::kInt8 ? 1 : 2;
}

constexpr size_t room_for_panel(size_t depth, size_t columns) noexcept {
  return smaller(depth, kPanelDepth) * smaller(whole(columns), kPanelColumns);
}

// The scratch space for products of so many `rows` with all of these weights. 0 for no panel.
inline size_t panel_size(const Operand& weights, size_t stride, std::uint64_t rows) noexcept {
  const bool compact = stride <= kPanelColumns || weights.dims.count <= 8192;
  const bool in_place =
      rows == 1 ? can_stream(weights, stride) : weights.dtype == DType::kFloat32 && compact;
  return in_place ? 0 : room_for_panel(weights.dims.count / stride, stride);
}

// Consecutive rows of the weights, for one tile's width of columns.
struct Block {
  struct Piece {
    size_t offset, length;  // Within a position's inputs.
  };
  Piece pieces[kMaxPieces];
  size_t piece_count;
  const float* weights;
  size_t stride;
  size_t columns;
  bool adds;             // To what the output holds.
  const Finish* finish;  // Null unless these are the last rows.
  size_t channel;
  // A column of cache lines that the next panel will need. Fetching it here hides the wait.
  std::uintptr_t ahead;
  size_t ahead_stride;
};

template <size_t kRows, size_t kVectors>
[[gnu::noinline]] inline void multiply_tile(const Block& block, const float* const* in,
                                            float* const* out) noexcept {
  F32 sums[kRows][kVectors];
#pragma GCC unroll 8
  for (size_t r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (size_t v = 0; v < kVectors; ++v) {
      sums[r][v] = block.adds ? load_floats(out[r] + v * kLanes) : F32{};
    }
  }
  const float* weights = block.weights;
  [[maybe_unused]] std::uintptr_t ahead = block.ahead;
  for (size_t p = 0; p < block.piece_count; ++p) {
    size_t k = block.pieces[p].offset;
    const size_t end = k + block.pieces[p].length;
    do {
      F32 row[kVectors];
#pragma GCC unroll 4
      for (size_t v = 0; v < kVectors; ++v) row[v] = load_floats(weights + v * kLanes);
      if constexpr (kVectors == larger<size_t>(kTileVectors, 2)) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the end of the weights.
        __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
        ahead += block.ahead_stride;
      }
#pragma GCC unroll 8
      for (size_t r = 0; r < kRows; ++r) {
        const F32 x = splat(in[r][k]);
#pragma GCC unroll 4
        for (size_t v = 0; v < kVectors; ++v) sums[r][v] = multiply_add(x, row[v], sums[r][v]);
      }
      weights += block.stride;
    } while (++k != end);
  }

  if (const Finish* finish = block.finish) {
    const F32 low = splat(finish->low);
    const F32 high = splat(finish->high);
#pragma GCC unroll 4
    for (size_t v = 0; v < kVectors; ++v) {
      const size_t c = block.channel + v * kLanes;
      const F32 scale = finish->scale != nullptr ? load_floats(finish->scale + c) : splat(1);
      const F32 shift = finish->shift != nullptr ? load_floats(finish->shift + c) : F32{};
#pragma GCC unroll 8
      for (size_t r = 0; r < kRows; ++r) sums[r][v] = multiply_add(sums[r][v], scale, shift);
    }
#pragma GCC unroll 8
    for (size_t r = 0; r < kRows; ++r) {
      if (finish->residual != nullptr) {
        const float* residual = finish->residual + (out[r] - finish->out);
#pragma GCC unroll 4
        for (size_t v = 0; v < kVectors; ++v) sums[r][v] += load_floats(residual + v * kLanes);
      }
#pragma GCC unroll 4
      for (size_t v = 0; v < kVectors; ++v) sums[r][v] = at_most(at_least(sums[r][v], low), high);
    }
  }
  const size_t last = block.columns - (kVectors - 1) * kLanes;
#pragma GCC unroll 8
  for (size_t r = 0; r < kRows; ++r) {
    float* to = out[r];
#pragma GCC unroll 4
    for (size_t v = 0; v < kVectors; ++v) {
      store_floats(to + v * kLanes, sums[r][v], v + 1 < kVectors ? kLanes : last);
    }
  }
}

using TileFunction = void (*)(const Block&, const float* const*, float* const*) noexcept;

template <size_t kRows, size_t kVectors = kTileVectors>
inline TileFunction tile_for(size_t columns) noexcept {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return tile_for<kRows, kVectors - 1>(columns);
  }
  return multiply_tile<kRows, kVectors>;
}

// Runs one block over every position. `next` is where the next panel's weights start, or 0.
inline void multiply_block(const Product& p, Block& block, size_t column,
                           std::uintptr_t next) noexcept {
  constexpr size_t kFewRows = kTileVectors > 1 ? 2 : kTileRows;
  const size_t element = element_size(*p.weights);
  size_t lines = next != 0 ? (kTileColumns * element + 63) / 64 : 0;
  const TileFunction full = tile_for<kTileRows>(block.columns);
  size_t x = 0;
  size_t in_row = 0;
  size_t out_row = column;
  for (size_t left = p.rows.height * p.rows.width; left != 0;) {
    const bool few = left <= 2 * kFewRows && kFewRows != kTileRows;
    const size_t count = smaller(left, few ? kFewRows : kTileRows);
    const float* in[kTileRows];
    float* out[kTileRows];
    for (size_t r = 0; r < count; ++r) {
      in[r] = p.in + in_row + x * p.rows.across;
      out[r] = p.out + out_row + x * p.out_across;
      if (++x != p.rows.width) continue;
      x = 0;
      in_row += p.rows.down;
      out_row += p.out_down;
    }
    for (size_t r = count; r < kTileRows; ++r) {  // Spare rows repeat the first one.
      in[r] = in[0];
      out[r] = out[0];
    }
    block.ahead_stride = lines != 0 ? p.stride * element : 0;
    block.ahead = lines != 0 ? next + 64 * --lines : reinterpret_cast<std::uintptr_t>(&block);
    (few ? tile_for<kFewRows>(block.columns) : full)(block, in, out);
    left -= count;
  }
}

// Copies `depth` rows of the block's columns, from row `k` on, into the panel.
inline void fill_panel(const Product& p, Block& block, size_t k, size_t depth,
                       size_t column) noexcept {
  const size_t width = (block.columns + kLanes - 1) / kLanes * kLanes;
  block.weights = p.panel;
  block.stride = width;
  if (width != block.columns) clear(p.panel, depth * width);
  if (p.transposed) {
    constexpr size_t kRun = 32;
    float run[kRun];
    for (size_t i = 0; i < depth; i += kRun) {
      const size_t count = smaller(kRun, depth - i);
      for (size_t c = 0; c < block.columns; ++c) {
        widen(*p.weights, p.first + (column + c) * p.stride + k + i, count, run);
        for (size_t j = 0; j < count; ++j) p.panel[(i + j) * width + c] = run[j];
      }
    }
    return;
  }
  const size_t first = p.first + k * p.stride + column;
  if (p.weights->dtype == DType::kFloat32 && block.columns == kTileColumns) {
    const float* from = static_cast<const float*>(p.weights->data) + first;
    for (float* to = p.panel; depth-- != 0; to += kTileColumns, from += p.stride) {
#pragma GCC unroll 4
      for (size_t c = 0; c < kTileColumns; c += kLanes) store_floats(to + c, load_floats(from + c));
    }
    return;
  }
  for (size_t i = 0; i < depth; ++i) {
    widen(*p.weights, first + i * p.stride, block.columns, p.panel + i * width);
  }
}

inline void multiply_tiles(const Product& p) noexcept {
  const size_t total_depth = p.taps.height * p.taps.width * p.depth;
  // Blocks of equal depth, since a thin last one would cost a whole pass over the output.
  const size_t blocks = p.panel != nullptr ? (total_depth + kPanelDepth - 1) / kPanelDepth : 1;
  const size_t most = (total_depth + blocks - 1) / blocks;
  const size_t element = element_size(*p.weights);
  Block block;
  for (size_t column = 0; column < p.columns; column += kTileColumns) {
    block.columns = smaller(kTileColumns, p.columns - column);
    block.channel = p.channel + column;
    size_t tap_y = 0;
    size_t tap_x = 0;
    size_t done = 0;  // Of that tap.
    for (size_t k = 0, depth = 0; k < total_depth; k += depth) {
      block.piece_count = depth = 0;
      while (depth < most && tap_y < p.taps.height && block.piece_count < kMaxPieces) {
        const size_t length = smaller(p.depth - done, most - depth);
        const size_t offset = tap_y * p.taps.down + tap_x * p.taps.across + done;
        block.pieces[block.piece_count++] = {offset, length};
        depth += length;
        done += length;
        if (done != p.depth) continue;
        done = 0;
        if (++tap_x != p.taps.width) continue;
        tap_x = 0;
        ++tap_y;
      }
      const bool last = k + depth == total_depth;
      block.adds = k != 0 || p.finish == nullptr;
      block.finish = last ? p.finish : nullptr;
      std::uintptr_t next = 0;
      if (p.panel != nullptr) {
        fill_panel(p, block, k, depth, column);
        const size_t at = p.first + column + (last ? kTileColumns : (k + depth) * p.stride);
        if (!p.transposed) next = reinterpret_cast<std::uintptr_t>(p.weights->data) + at * element;
      } else {
        block.weights =
            static_cast<const float*>(p.weights->data) + p.first + k * p.stride + column;
        block.stride = p.stride;
      }
      multiply_block(p, block, column, next);
    }
  }
}

// sums[c] += in[k] * weights[k * stride + c], for `kDepth` rows at once.
template <class T, size_t kDepth>
inline void add_rows(const float* in, const T* weights, size_t stride, size_t columns,
                     float* sums) noexcept {
  F32 x[kDepth];
#pragma GCC unroll 8
  for (size_t k = 0; k < kDepth; ++k) x[k] = splat(in[k]);
  for (size_t c = 0; c < columns; c += kLanes) {
    F32 sum = load_floats(sums + c);
#pragma GCC unroll 8
    for (size_t k = 0; k < kDepth; ++k) {
      if constexpr (sizeof(T) == 4) {
        sum = multiply_add(x[k], load_floats(weights + k * stride + c), sum);
      } else {
        sum = multiply_add(x[k], floats::load<T>(weights + k * stride + c), sum);
      }
    }
    store_floats(sums + c, sum);
  }
}

template <class T>
inline void add_run(const Product& p, const float* in, size_t first, size_t columns,
                    float* sums) noexcept {
  constexpr size_t kDepth = kTileVectors > 1 ? 4 : 1;  // More rows at once fight over cache sets.
  const T* weights = static_cast<const T*>(p.weights->data) + first;
  size_t k = 0;
  for (; kDepth > 1 && k + kDepth <= p.depth; k += kDepth) {
    add_rows<T, kDepth>(in + k, weights + k * p.stride, p.stride, columns, sums);
  }
  for (; k < p.depth; ++k) add_rows<T, 1>(in + k, weights + k * p.stride, p.stride, columns, sums);
}

// For one position, where each weight is used once and memory sets the pace.
inline void multiply_stream(const Product& p) noexcept {
  constexpr size_t kWidth = 16 * kTileColumns;
  const Operand& weights = *p.weights;
  alignas(simd::kBytes) float sums[kWidth];
  for (size_t column = 0; column < p.columns; column += kWidth) {
    const size_t columns = smaller(kWidth, p.columns - column);
    for (size_t c = 0; c < columns; c += kLanes) store_floats(sums + c, F32{});
    size_t first = p.first + column;
    for (size_t y = 0; y < p.taps.height; ++y) {
      for (size_t x = 0; x < p.taps.width; ++x, first += p.depth * p.stride) {
        const float* in = p.in + y * p.taps.down + x * p.taps.across;
        switch (weights.dtype) {
          case DType::kFloat16: add_run<Float16>(p, in, first, columns, sums); break;
          case DType::kBFloat16: add_run<BFloat16>(p, in, first, columns, sums); break;
          case DType::kInt8: add_run<std::int8_t>(p, in, first, columns, sums); break;
          default: add_run<float>(p, in, first, columns, sums);
        }
      }
    }
    for (size_t c = column; c < column + columns; c += kLanes) {
      F32 sum = load_floats(sums + (c - column));
      if (weights.scales != nullptr) {
        sum *= weights.scale_count == 1 ? splat(*weights.scales)
                                        : load_floats(weights.scales + p.first + c);
      }
      if (p.finish != nullptr) {
        store_finished(*p.finish, p.channel + c, sum, p.out + c, p.columns - c);
      } else {
        store_floats(p.out + c, sum + load_floats(p.out + c), p.columns - c);
      }
    }
  }
}

inline void multiply(const Product& p) noexcept {
  if (p.rows.height * p.rows.width == 1 && !p.transposed && can_stream(*p.weights, p.stride)) {
    multiply_stream(p);
  } else {
    multiply_tiles(p);
  }
}

// `rows` packed rows of `depth` inputs, times all the columns of a matrix.
inline Product matrix_product(const float* in, size_t rows, const Operand& weights, float* out,
                              const Finish* finish, float* panel) noexcept {
  const size_t columns = weights.dims.n[3];
  const size_t depth = weights.dims.count / columns;
  return {in,
          {1, rows, 0, depth},
          {1, 1, 0, 0},
          depth,
          &weights,
          0,
          columns,
          columns,
          out,
          0,
          columns,
          finish,
          0,
          panel,
          false};
}

}  // namespace BINWEIGHTS_ISA
}  // namespace binweights::runtime
