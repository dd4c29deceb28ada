// Checks a port with one call, against the input and output that `--self-test` stored.
#pragma once

#include <cstddef>
#include <cstdint>

#include "model.hpp"

namespace binweights {

// Runs the stored input. `model` must be prepared for the graph's own outputs, and for the stored
// input's shape if the graph leaves that open. Overwrites the inputs and resets the state.
// Gives the largest difference from the framework's output, as a share of the largest output, or
// Error::kSelfTestFailed if that is above the stored tolerance.
inline Result<float> self_test(const Reader& reader, Model& model) noexcept {
  const Result<Tensor> attachment = reader.attachment("self_test");
  if (!attachment) return Error::kNoSelfTest;
  const auto stored = attachment->values<float>();  // The tolerance, inputs, then outputs.
  if (!stored) return stored.error();
  if (model.input_count() == 0) return Error::kNotPrepared;
  std::uint64_t count = 1;
  for (std::size_t i = 0; i < model.input_count(); ++i) count += model.input(i).values.size();
  for (std::size_t i = 0; i < model.output_count(); ++i) count += model.output(i).values.size();
  if (count != stored->size()) return Error::kBadInputShape;

  const float tolerance = (*stored)[0];
  const float* next = stored->data() + 1;
  for (std::size_t i = 0; i < model.input_count(); ++i) {
    for (float& x : model.input(i).values) x = *next++;
  }
  model.reset();
  const Error error = model.run();
  model.reset();
  if (error != Error::kOk) return error;

  float worst = 0;
  for (std::size_t i = 0; i < model.output_count(); ++i) {
    const Span<float> found = model.output(i).values;
    float largest = 0x1p-126F;
    for (std::size_t at = 0; at < found.size(); ++at) {
      if (__builtin_fabsf(next[at]) > largest) largest = __builtin_fabsf(next[at]);
    }
    for (const float x : found) {
      const float difference = __builtin_fabsf(x - *next++) / largest;
      if (!(difference <= tolerance)) return Error::kSelfTestFailed;  // NaN fails too.
      if (difference > worst) worst = difference;
    }
  }
  return worst;
}

}  // namespace binweights
