// A DS-CNN keyword spotter for a microcontroller, which checks itself against Keras. Build with:
//
//   binweights convert kws.h5 kws.bin --self-test
//   binweights embed kws.bin kws.c
//   binweights inspect kws.bin    # Lists the operators, and gives N.
//   c++ -std=c++17 -I"$(binweights --include-dir)" -DARENA_BYTES=N keyword_spotter.cpp kws.c
//
// The exit status is 0, or the binweights::Error.
#include <binweights/runtime.hpp>

#ifndef ARENA_BYTES
#define ARENA_BYTES (80 * 1024)
#endif

extern "C" const unsigned char kws_data[];
extern "C" const std::size_t kws_size;

namespace {

namespace bw = binweights;

// The other operators are not linked.
constexpr bw::runtime::Operator kOperators[] = {
    bw::runtime::kDense, bw::runtime::kConv,    bw::runtime::kDepthwiseConv,
    bw::runtime::kPool,  bw::runtime::kSoftmax, bw::runtime::kReshape,
};

unsigned char arena[ARENA_BYTES];
volatile std::size_t word_heard;

bw::Error spot() {
  const auto reader = bw::Reader::open(kws_data, kws_size);
  if (!reader) return reader.error();
  bw::Model model;
  bw::Error error = model.prepare(*reader, kOperators, arena, sizeof arena);
  if (error == bw::Error::kOk) error = bw::self_test(*reader, model).error();
  if (error != bw::Error::kOk) return error;

  for (float& coefficient : model.input().values) coefficient = 0;  // From the microphone.
  error = model.run();
  const bw::Span<float> scores = model.output().values;
  for (std::size_t word = 0; word < scores.size(); ++word) {
    if (scores[word] > scores[word_heard]) word_heard = word;
  }
  return error;
}

}  // namespace

int main() { return static_cast<int>(spot()); }
