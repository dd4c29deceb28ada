#include "gatherer.hpp"

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

namespace binweights::core {
namespace {

constexpr auto kBlock = static_cast<std::int64_t>(kBlockLength);
constexpr std::int64_t kCheapGap = 6 << 10;  // Reading this many bytes costs less than a call.

// Flips and sorts the axes so that the walk ascends through the storage.
template <class Out>
void into_storage_order(Axes& axes, std::int64_t& in, Out& out) {
  for (Axis& axis : axes) {
    if (axis.in >= 0) continue;
    in += axis.in * (axis.extent - 1);
    out += axis.out * (axis.extent - 1);
    axis = {axis.extent, -axis.in, -axis.out};
  }
  std::sort(axes.begin(), axes.end(), [](const Axis& a, const Axis& b) {
    return a.in != b.in ? a.in > b.in : std::abs(a.out) > std::abs(b.out);
  });
  axes = merged(axes);
}

// A value that a cast refused, and where in the tile it was going.
struct Refusal : std::exception {
  Refusal(const std::byte* place, DType value_dtype, const std::byte* bytes)
      : target(place),
        dtype(value_dtype),
        value(reinterpret_cast<const char*>(bytes), size_of(value_dtype)) {}
  const std::byte* target;
  DType dtype;
  std::string value;
};

[[noreturn]] void refuse(Cast cast, DType from, const std::byte* values, const Axes& axes,
                         const std::byte* out) {
  for_each(axes, [&](std::int64_t /*in*/, std::int64_t to) {
    std::byte result[sizeof(double)];
    if (cast(values, result, 1).refused != 0) throw Refusal(out + to, from, values);
    values += size_of(from);
  });
  throw IoError(-1, 0);  // The value is gone, so its storage changed while it was being read.
}

[[noreturn]] void refuse_product(const std::byte* values, const std::byte* products,
                                 const Axes& axes, const std::byte* out) {
  for_each(axes, [&](std::int64_t /*in*/, std::int64_t to) {
    float before = 0;
    float after = 0;
    std::memcpy(&before, values, sizeof before);
    std::memcpy(&after, products, sizeof after);
    if (std::isfinite(before) && std::isinf(after)) {
      throw Refusal(out + to, DType::kFloat32, products);
    }
    values += sizeof before;
    products += sizeof after;
  });
  throw IoError(-1, 0);
}

void look_up(const std::byte* codes, const std::byte* in, std::int64_t count, std::byte* out) {
  for (std::int64_t i = 0; i < count; ++i) {
    std::memcpy(out + i * 4, codes + std::to_integer<std::size_t>(in[i]) * 4, 4);
  }
}

std::int64_t element_at(const Tensor& tensor, const Tile& tile, const std::byte* target) {
  std::int64_t rest = target - tile.data;
  std::int64_t element = 0;
  for (std::size_t i = 0; i < tile.axes.size(); ++i) {
    element = element * tensor.grid[i] + tile.start[i] + rest / tile.axes[i].out;
    rest %= tile.axes[i].out;
  }
  return element;
}

}  // namespace

Axes axes_of(const View& view) {
  Axes axes;
  for (std::size_t i = 0; i < view.shape.size(); ++i) {
    axes.push_back({view.shape[i], view.strides[i], 0});
  }
  return axes;
}

bool covers_its_checksum(const View& view) {
  if (!view.checksum || is_block(view.dtype) || product(view.shape) == 0) return false;
  Axes axes = axes_of(view);
  std::int64_t first = view.offset;
  std::int64_t unused = 0;
  into_storage_order(axes, first, unused);
  return first == view.checksum->offset && is_packed(axes, &Axis::in, width(view.dtype)) &&
         element_count(axes) * width(view.dtype) == view.checksum->size;
}

// What happens to the values of one view.
struct Gatherer::Pipeline {
  // A cast, a multiplication, or else a look-up in the view's codes.
  struct Step {
    Cast cast;
    DType from;
    const Factors* factors;
  };

  Pipeline(const Kernels& kernels, const Tensor& tensor, const View& view)
      : dtype(is_block(view.dtype) ? DType::kFloat32 : view.dtype),
        read_width(width(dtype)),
        widest(read_width) {
    if (view.codes.data != nullptr) add({nullptr, dtype, nullptr}, DType::kFloat32);
    for (const Factors& factors : view.factors) {
      add_cast(kernels, DType::kFloat32);
      add({nullptr, dtype, &factors}, dtype);
    }
    add_cast(kernels, tensor.source_dtype);
    add_cast(kernels, tensor.dtype);
  }

  void add(const Step& step, DType result) {
    steps.push_back(step);
    dtype = result;
    widest = std::max(widest, width(result));
  }

  void add_cast(const Kernels& kernels, DType to) {
    if (to == dtype) return;
    const Cast cast = kernels.find_cast(dtype, to);
    if (cast != nullptr) {
      add({cast, dtype, nullptr}, to);
    } else if (dtype != DType::kFloat32 && to != DType::kFloat32) {
      add_cast(kernels, DType::kFloat32);
      add_cast(kernels, to);
    } else {
      throw std::invalid_argument(std::string("no cast from ") + name_of(dtype) + " to " +
                                  name_of(to));
    }
  }

  DType dtype;              // After the steps so far.
  std::int64_t read_width;  // Before the first.
  std::int64_t widest;
  std::atomic<std::uint32_t>* crc = nullptr;
  const std::byte* memory = nullptr;
  PerAxis<Step> steps;
  std::int64_t flushed = 0;
};

std::int64_t Gatherer::fill(const Tensor& tensor, std::size_t number, const Tile& tile,
                            std::atomic<std::uint32_t>* crcs) {
  std::int64_t flushed = 0;
  for (const View& view : tensor.views) {
    std::atomic<std::uint32_t>* crc = crcs++;
    bool meets = true;
    for (std::size_t i = 0; i < tile.axes.size() && meets; ++i) {
      meets = std::max(view.start[i], tile.start[i]) <
              std::min(view.start[i] + view.shape[i], tile.start[i] + tile.axes[i].extent);
    }
    if (!meets) continue;
    Pipeline pipeline(kernels_, tensor, view);
    if (covers_its_checksum(view)) pipeline.crc = crc;
    try {
      fill_from(view, pipeline, tile);
    } catch (const Refusal& refusal) {
      throw CastError(number, element_at(tensor, tile, refusal.target), refusal.dtype,
                      refusal.value);
    }
    flushed += pipeline.flushed;
  }
  return flushed;
}

void Gatherer::fill_from(const View& view, Pipeline& pipeline, const Tile& tile) {
  std::int64_t offset = view.offset;
  std::byte* out = tile.data;
  Axes axes = tile.axes;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t first = std::max(view.start[i], tile.start[i]);
    const std::int64_t end =
        std::min(view.start[i] + view.shape[i], tile.start[i] + axes[i].extent);
    offset += (first - view.start[i]) * view.strides[i];
    out += (first - tile.start[i]) * axes[i].out;
    axes[i] = {end - first, view.strides[i], axes[i].out};
  }
  into_storage_order(axes, offset, out);

  const bool in_file = view.fd >= 0;
  const Memory decoded = view.decode ? view.decode() : Memory();
  if (!in_file) {
    const Memory& memory = view.decode ? decoded : view.memory;
    std::int64_t begin = offset;
    std::int64_t end = offset + pitch(view);
    for (const Axis& axis : axes) end += axis.in * (axis.extent - 1);
    if (is_block(view.dtype)) {
      begin = offset < 0 ? memory.begin - 1 : view.blocks_at;
      end = view.blocks_at + bytes_of(view.dtype, end + kBlock - 1);
    }
    if (begin < memory.begin || end > memory.end) {
      throw std::invalid_argument("a view reaches outside its buffer");
    }
    pipeline.memory = memory.data;
  }

  // A plain copy has no second step to keep in the cache for.
  const bool plain = pipeline.steps.empty() && axes.size() == 1;
  const std::int64_t bytes = plain ? settings_.tile_bytes : settings_.strip_bytes;
  const std::int64_t most = std::max<std::int64_t>(bytes / pipeline.widest, 1);
  const Cut strips(axes, Extents(axes.size(), 1),
                   {{in_file ? 32.0 : 1.0, 0}, {1.0, 0}, most, most});
  Extents start;
  for (std::int64_t number = 0; number < strips.count(); ++number) {
    const Axes strip = strips.piece(number, start);
    std::int64_t from = offset;
    std::byte* to = out;
    for (std::size_t i = 0; i < strip.size(); ++i) {
      from += start[i] * strip[i].in;
      to += start[i] * strip[i].out;
    }
    move_strip(view, pipeline, from, to, strip);
    crew_.advance(element_count(strip) * width(pipeline.dtype));
  }
}

void Gatherer::move_strip(const View& view, Pipeline& pipeline, std::int64_t offset, std::byte* out,
                          Axes axes) {
  const std::int64_t size = pipeline.read_width;
  const bool swap = view.big_endian && word_size(view.dtype) > 1;
  const bool as_stored = view.fd < 0 && !swap && !is_block(view.dtype);
  if (as_stored && pipeline.steps.empty()) {
    copier_.copy(pipeline.memory + offset, out, axes, size);
    return;
  }

  // Each step writes to the scratch half that it is not reading. The last writes straight into
  // the tile, unless a transpose must follow.
  const std::int64_t count = element_count(axes);
  const std::int64_t half = aligned(count * pipeline.widest);
  const bool in_order = is_packed(axes, &Axis::out, width(pipeline.dtype));
  const auto target_of = [&](std::size_t step) {
    if (in_order && step == pipeline.steps.size()) return out;
    return scratch_.at_least(2 * half) + (step % 2 == 0 ? 0 : half);
  };

  const std::byte* values = nullptr;
  if (as_stored && is_packed(axes, &Axis::in, size)) {
    values = pipeline.memory + offset;
  } else {
    std::byte* into = target_of(0);
    read_strip(view, pipeline, offset, axes, into);
    const std::size_t word = word_size(view.dtype);
    if (swap) kernels_.swap_bytes(into, static_cast<std::size_t>(count * size) / word, word);
    values = into;
  }
  for (std::size_t i = 0; i < pipeline.steps.size(); ++i) {
    const Pipeline::Step& step = pipeline.steps[i];
    std::byte* into = target_of(i + 1);
    if (step.cast != nullptr) {
      const CastCounts counts = step.cast(values, into, static_cast<std::size_t>(count));
      if (counts.refused != 0) refuse(step.cast, step.from, values, axes, out);
      pipeline.flushed += static_cast<std::int64_t>(counts.flushed);
    } else if (step.factors != nullptr) {
      if (!multiply(view, *step.factors, offset, axes, values, into)) {
        refuse_product(values, into, axes, out);
      }
    } else {
      look_up(view.codes.data, values, count, into);
    }
    values = into;
  }
  if (in_order) return;
  pack(axes, &Axis::in, width(pipeline.dtype));
  copier_.copy(values, out, axes, width(pipeline.dtype));
}

bool Gatherer::multiply(const View& view, const Factors& factors, std::int64_t offset, Axes axes,
                        const std::byte* values, std::byte* into) const {
  const auto* table = reinterpret_cast<const float*>(factors.values.data);
  bool fits = true;
  pack(axes, &Axis::out, 4);
  const std::int64_t run = take_run(axes, &Axis::in, pitch(view));
  for_each(axes, [&](std::int64_t from, std::int64_t to) {
    factors.channels.for_each_span(
        offset + from - factors.origin, run, [&](const Channels::Span& span) {
          const std::int64_t at = to + span.first * 4;
          fits &= kernels_.quantizing.multiply(values + at, span.count, table + span.channel,
                                               span.stepping, into + at);
        });
  });
  return fits;
}

// Packs the strip's values as float32, in storage order.
void Gatherer::read_blocks(const View& view, const Pipeline& pipeline, std::int64_t offset,
                           Axes axes, std::byte* into) {
  pack(axes, &Axis::out, 4);
  const std::int64_t run = take_run(axes, &Axis::in, 1);
  for_each(axes, [&](std::int64_t from, std::int64_t to) {
    const std::int64_t at = view.blocks_at + bytes_of(view.dtype, offset + from);
    const std::int64_t skip = (offset + from) % kBlock;
    const std::int64_t size = bytes_of(view.dtype, skip + run + kBlock - 1);
    if (view.fd >= 0) os::read_at(view.fd, stored_.at_least(size), size, at);
    kernels_.quantizing.decode_blocks(view.dtype,
                                      view.fd >= 0 ? stored_.at_least(size) : pipeline.memory + at,
                                      static_cast<std::size_t>(skip), static_cast<std::size_t>(run),
                                      reinterpret_cast<float*>(into + to));
  });
}

// Packs the strip's stored bytes, in storage order.
void Gatherer::read_strip(const View& view, const Pipeline& pipeline, std::int64_t offset,
                          Axes axes, std::byte* into) {
  if (is_block(view.dtype)) {
    read_blocks(view, pipeline, offset, axes, into);
    return;
  }
  const std::int64_t size = width(view.dtype);
  pack(axes, &Axis::out, size);
  if (view.fd < 0) {
    copier_.copy(pipeline.memory + offset, into, axes, size);
    return;
  }
  const std::int64_t run = take_run(axes, &Axis::in, size) * size;
  const bool close = !axes.empty() && axes.back().in <= run + kCheapGap;
  const bool scattered = element_count(axes) >= 16;
  if (close) read_across_gaps(view.fd, offset, axes, run, into);
  if (close && pipeline.crc == nullptr) return;
  for_each(axes, [&](std::int64_t from, std::int64_t to) {
    if (!close && scattered) reader_.read_at(view.fd, into + to, run, offset + from);
    if (!close && !scattered) os::read_at(view.fd, into + to, run, offset + from);
    if (pipeline.crc != nullptr && view.checksum) {
      crc_.add(*pipeline.crc, view.checksum->size, offset + from - view.checksum->offset, into + to,
               run);
    }
  });
}

// Reads runs of `run` bytes many at a time, with what lies between them, and packs them.
void Gatherer::read_across_gaps(int fd, std::int64_t offset, Axes axes, std::int64_t run,
                                std::byte* into) {
  const std::int64_t most = std::max(settings_.strip_bytes, run);
  std::size_t outer = axes.size() - 1;  // The axis along which the reads advance.
  std::int64_t span = run;              // Of one step along it.
  for (; outer > 0; --outer) {
    const std::int64_t whole = span + axes[outer].in * (axes[outer].extent - 1);
    if (whole > most || axes[outer - 1].in > whole + kCheapGap) break;
    span = whole;
  }
  Axes inner;
  while (axes.size() > outer) inner.push_back(axes.take(outer));
  const Axis along = inner[0];
  const std::int64_t steps = 1 + (most - span) / std::max<std::int64_t>(along.in, 1);
  std::byte* stored = stored_.at_least(most);
  for_each(axes, [&](std::int64_t from, std::int64_t to) {
    for (std::int64_t i = 0; i < along.extent; i += steps) {
      inner[0].extent = std::min(steps, along.extent - i);
      os::read_at(fd, stored, span + (inner[0].extent - 1) * along.in,
                  offset + from + i * along.in);
      copier_.copy(stored, into + to + i * along.out, inner, run);
    }
  });
}

}  // namespace binweights::core
