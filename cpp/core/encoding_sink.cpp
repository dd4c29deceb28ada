#include "encoding_sink.hpp"

#include <cmath>

#include "os.hpp"
#include "reducing_sink.hpp"

namespace binweights::core {
namespace {

// Throws for the first of the values whose magnitude is NaN or above `limit`.
void refuse_beyond(float limit, std::size_t tensor, std::int64_t first, const float* values,
                   std::size_t count) {
  const float* found =
      std::find_if(values, values + count, [&](float x) { return !(std::abs(x) <= limit); });
  if (found != values + count) throw QuantizeError(tensor, first + (found - values), *found);
}

// The largest magnitude whose block's scale stays below 65520, which float16 rounds to infinity.
float block_limit(DType dtype) {
  return std::nextafter(65520.0F * (dtype == DType::kQ8_0 ? 127.0F : 8.0F), 0.0F);
}

}  // namespace

// Collects what it encodes for as long as the runs adjoin, since each is too short to write well.
class EncodingSink::Encoder : public Lane {
 public:
  explicit Encoder(EncodingSink& sink) : sink_(sink), next_(sink.next_.lane()) {}

  void begin(std::size_t tensor, std::int64_t first) override {
    if (continues(tensor, first)) return;
    flush();
    next_->begin(tensor, first);
  }

  void take(std::size_t tensor, std::int64_t first, std::byte* run, std::int64_t count) override {
    if (!sink_.encodes(tensor)) {
      next_->take(tensor, first, run, count);
      return;
    }
    const DType dtype = sink_.encodings_[sink_.numbers_[tensor]].dtype;
    in_pieces(count, [&](std::int64_t done, std::size_t n) {
      if (!continues(tensor, first + done) || bytes_of(dtype, count_) >= sink_.run_bytes_) {
        flush();
        tensor_ = tensor;
        first_ = first + done;
        data_ = buffer_.at_least(sink_.run_bytes_ + bytes_of(DType::kInt16, kMostValues) +
                                 os::kPageSize) +
                sink_.next_.page_offset(tensor, first_);
      }
      encode(dtype, reinterpret_cast<const float*>(run) + done, n);
    });
  }

  void finish() override {
    flush();
    next_->finish();
  }

 private:
  bool continues(std::size_t tensor, std::int64_t first) const {
    return count_ > 0 && tensor == tensor_ && first == first_ + count_;
  }

  void encode(DType dtype, const float* values, std::size_t count) {
    const std::int64_t first = first_ + count_;
    const Scales& scales = sink_.scales_[sink_.numbers_[tensor_]];
    std::byte* out = data_ + bytes_of(dtype, count_);
    if (is_block(dtype)) {
      if (!sink_.kernels_.encode_blocks(dtype, values, count, out, loss_)) {
        refuse_beyond(block_limit(dtype), tensor_, first, values, count);
        throw std::logic_error("a block was refused for no value in it");
      }
    } else if (scales.values.empty()) {
      refuse_beyond(kLargestScaled, tensor_, first, values, count);
      return;  // The run is bound to fail, and only the culprit is sought.
    } else {
      const auto length = static_cast<std::int64_t>(count);
      scales.channels.for_each_span(first, length, [&](const Channels::Span& span) {
        const Scaling scaling = {
            scales.values.data() + span.channel,
            scales.exact.empty() ? nullptr : scales.exact.data() + span.channel, span.stepping,
            scales.gain};
        sink_.kernels_.encode_scaled(dtype, values + span.first, span.count, scaling,
                                     out + span.first * width(dtype), loss_);
      });
    }
    count_ += static_cast<std::int64_t>(count);
  }

  void flush() {
    if (count_ == 0) return;
    next_->take(tensor_, first_, data_, std::exchange(count_, 0));
    const std::scoped_lock lock(sink_.mutex_);
    Loss& total = sink_.losses_[sink_.numbers_[tensor_]];
    total = {std::max(total.largest, loss_.largest), total.signal + loss_.signal,
             total.noise + loss_.noise};
    loss_ = {};
  }

  EncodingSink& sink_;
  std::unique_ptr<Lane> next_;
  os::Buffer buffer_;
  // What has been collected.
  std::size_t tensor_ = 0;
  std::int64_t first_ = 0;
  std::int64_t count_ = 0;
  std::byte* data_ = nullptr;
  Loss loss_;
};

EncodingSink::EncodingSink(Sink& next, std::size_t tensor_count,
                           const std::vector<Encoding>& encodings,
                           const std::vector<Scales>& scales, const Settings& settings)
    : next_(next),
      encodings_(encodings),
      scales_(scales),
      kernels_(kernels_of(settings).quantizing),
      run_bytes_(settings.tile_bytes / 16 * 17),  // A batch of tiles as q8_0.
      numbers_(tensor_count, kPlain),
      losses_(encodings.size()) {
  for (std::size_t i = 0; i < encodings.size(); ++i) numbers_.at(encodings[i].tensor) = i;
}

std::unique_ptr<Sink::Lane> EncodingSink::lane() { return std::make_unique<Encoder>(*this); }

}  // namespace binweights::core
