#include "scales.hpp"

#include <cmath>
#include <cstring>
#include <numeric>

#include "reducing_sink.hpp"

namespace binweights::core {
namespace {

constexpr std::int64_t kLongSpan = 1024;
constexpr double kLeastPeak = 5e-7;  // TFLite widens a smaller range to this.

struct Layout {
  Channels channels;
  std::size_t slots;  // Slot i stands for channel i % count.
};

// `axes` have the strides of the channels as `out`, and are walked in row-major order.
Layout layout_of(Axes axes, std::int64_t count) {
  pack(axes, &Axis::in, 1);
  axes = merged(axes);
  if (axes.size() == 2 && axes[0].out == 0 && count < kLongSpan / 2) {
    const std::int64_t slots = count * std::min(kLongSpan / count, axes[0].extent);
    axes[0] = {(element_count(axes) + slots - 1) / slots, slots, 0};
    axes[1].extent = count = slots;
  }
  return {{axes, 0, 1}, static_cast<std::size_t>(count)};
}

// Puts the axes of both into the order of the tensor's storage, which spares the pass a transpose.
void follow_storage(Tensor& tensor, Axes& axes) {
  std::vector<std::size_t> order(axes.size());
  std::iota(order.begin(), order.end(), 0);
  const Dims strides = tensor.views.front().strides;
  std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return std::abs(strides.at(a)) > std::abs(strides.at(b));
  });
  const auto permute = [&](auto& items) {
    if (items.size() != order.size()) throw std::invalid_argument("a view has the wrong rank");
    const auto before = items;
    for (std::size_t i = 0; i < order.size(); ++i) items[i] = before[order[i]];
  };
  permute(axes);
  permute(tensor.grid);
  for (View& view : tensor.views) {
    permute(view.start);
    permute(view.shape);
    permute(view.strides);
  }
}

// Finds the bits of each channel's largest magnitude.
struct PeakFinder {
  // The slots from `first` on, so that a thread holds only those near its tiles.
  struct Part {
    std::int64_t first;
    std::vector<std::int32_t> peaks;
  };

  static Part start(std::size_t /*tensor*/) { return {}; }

  void add(Part& part, std::size_t tensor, std::int64_t first, const std::byte* run,
           std::int64_t count) {
    const auto* values = reinterpret_cast<const float*>(run);
    layouts[tensor].channels.for_each_span(first, count, [&](const Channels::Span& span) {
      const std::size_t needed = span.stepping ? span.count : 1;
      const auto at = static_cast<std::size_t>(span.channel - part.first);
      if (span.channel < part.first || at + needed > part.peaks.size()) {
        merge(part, tensor);
        const std::size_t slots = layouts[tensor].slots;
        part.first = slots <= kWindow ? 0 : span.channel;
        part.peaks.assign(
            std::min(std::max(kWindow, needed), slots - static_cast<std::size_t>(part.first)), 0);
      }
      kernels.raise_peaks(values + span.first, span.count,
                          part.peaks.data() + (span.channel - part.first), span.stepping);
    });
  }

  void merge(const Part& part, std::size_t tensor) {
    const std::scoped_lock lock(mutex);
    std::vector<std::int32_t>& peaks = results[tensor];
    for (std::size_t i = 0; i < part.peaks.size(); ++i) {
      std::int32_t& peak = peaks[(static_cast<std::size_t>(part.first) + i) % peaks.size()];
      peak = std::max(peak, part.peaks[i]);
    }
  }

  static constexpr std::size_t kWindow = 1 << 18;

  const QuantizingKernels& kernels;
  std::vector<Layout> layouts;
  std::vector<std::vector<std::int32_t>> results;
  std::mutex mutex;
};

float from_bits(std::int32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

double scale_for(double peak, const Encoding& encoding) {
  const double most = encoding.dtype == DType::kInt8 ? 127 : 32767;
  if (!encoding.power_of_two) return std::max(peak, kLeastPeak) / most;
  if (peak == 0) return 1;
  // The finest at which the peak still rounds to `most` or less, and that is a normal float32.
  const double scale = std::ldexp(1.0, std::ilogb(peak) - std::ilogb(most));
  return std::max(peak / scale < most + 0.5 ? scale : 2 * scale, 0x1p-126);
}

void set_values(Scales& scales, const std::vector<std::int32_t>& peaks, const Encoding& encoding) {
  const float largest = from_bits(*std::max_element(peaks.begin(), peaks.end()));
  if (!(largest <= kLargestScaled)) {
    scales.values.clear();
    return;
  }
  if (!encoding.power_of_two) scales.exact.resize(scales.values.size());
  scales.gain = std::ldexp(1.0F, -std::ilogb(std::clamp(largest, 0x1p-126F, 0x1p126F)));
  for (std::size_t i = 0; i < scales.values.size(); ++i) {
    const double scale = scale_for(from_bits(peaks[i % peaks.size()]), encoding);
    scales.values[i] = static_cast<float>(scale);
    if (!encoding.power_of_two) scales.exact[i] = scale;
  }
}

}  // namespace

std::vector<Scales> find_scales(const std::vector<Tensor>& tensors,
                                const std::vector<Encoding>& encodings, const Settings& settings) {
  std::vector<Scales> all(encodings.size());
  const auto is_scaled = [](const Encoding& encoding) { return !is_block(encoding.dtype); };
  if (std::none_of(encodings.begin(), encodings.end(), is_scaled)) return all;
  std::vector<Tensor> read(tensors.size());  // The others stay empty, so errors keep their numbers.
  for (Tensor& tensor : read) tensor.grid = {0};
  PeakFinder finder = {kernels_of(settings).quantizing,
                       std::vector<Layout>(tensors.size()),
                       std::vector<std::vector<std::int32_t>>(tensors.size()),
                       {}};
  for (std::size_t i = 0; i < encodings.size(); ++i) {
    const Encoding& encoding = encodings[i];
    if (!is_scaled(encoding)) continue;
    Axes axes;
    for (const std::int64_t length : encoding.shape) axes.push_back({length, 0, 0});
    std::int64_t count = 1;
    for (auto axis = encoding.axes.rbegin(); axis != encoding.axes.rend(); ++axis) {
      const std::int64_t length = encoding.shape.at(static_cast<std::size_t>(*axis));
      axes[static_cast<std::size_t>(*axis)].out = std::exchange(count, count * length);
    }
    const Layout layout = layout_of(axes, count);
    all[i] = {
        static_cast<std::size_t>(count), std::vector<float>(layout.slots), {}, layout.channels};
    Tensor& tensor = read[encoding.tensor] = tensors[encoding.tensor];
    if (tensor.grid == encoding.shape) follow_storage(tensor, axes);
    finder.layouts[encoding.tensor] = layout_of(axes, count);
    finder.results[encoding.tensor].resize(all[i].count);
  }
  ReducingSink sink(finder);
  bool castable = true;
  try {
    stream(read, sink, settings);
  } catch (const CastError&) {
    castable = false;  // The writing pass meets it again, and knows its place in the tensor.
  }
  for (std::size_t i = 0; i < encodings.size(); ++i) {
    if (!castable) all[i].values.clear();
    if (!all[i].values.empty())
      set_values(all[i], finder.results[encodings[i].tensor], encodings[i]);
  }
  return all;
}

}  // namespace binweights::core
