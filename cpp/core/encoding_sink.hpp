// Quantises some tensors on their way to another sink, and lets the others through.
#pragma once

#include <mutex>

#include "engine.hpp"
#include "scales.hpp"

namespace binweights::core {

// Its lanes throw QuantizeError. The tensors that become blocks must be streamed in whole ones.
class EncodingSink : public Sink {
 public:
  // `scales` has an item for each encoding. All the arguments must outlive the sink.
  EncodingSink(Sink& next, std::size_t tensor_count, const std::vector<Encoding>& encodings,
               const std::vector<Scales>& scales, const Settings& settings);

  std::unique_ptr<Lane> lane() override;
  bool digests(std::size_t tensor) const override {
    return encodes(tensor) || next_.digests(tensor);
  }
  bool wants_long_runs() const override { return next_.wants_long_runs(); }
  bool waits() const override { return next_.waits(); }
  std::int64_t page_offset(std::size_t tensor, std::int64_t first) const override {
    return encodes(tensor) ? 0 : next_.page_offset(tensor, first);
  }

  // Valid after the run.
  const Loss& loss(std::size_t encoding) const { return losses_[encoding]; }

 private:
  class Encoder;

  static constexpr std::size_t kPlain = SIZE_MAX;

  bool encodes(std::size_t tensor) const { return numbers_[tensor] != kPlain; }

  Sink& next_;
  const std::vector<Encoding>& encodings_;
  const std::vector<Scales>& scales_;
  const QuantizingKernels& kernels_;
  std::int64_t run_bytes_;            // The most that a lane collects.
  std::vector<std::size_t> numbers_;  // Of each tensor's encoding.

  std::mutex mutex_;
  std::vector<Loss> losses_;
};

}  // namespace binweights::core
