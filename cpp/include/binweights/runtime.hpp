// Runs the graph in a .bin. No heap, exceptions or RTTI; needs GCC or Clang. See docs/runtime.md.
//
//   binweights::Model model;
//   Error error = model.prepare(reader, binweights::kAllOperators, arena, sizeof arena);
//   ... fill model.input().values ...
//   error = model.run();
//   ... read model.output().values ...
//
// Only the operators that `prepare` is given are linked. `binweights inspect` lists those that a
// file needs, such as {runtime::kConv, runtime::kPool}, and the size of its arena.
#pragma once

#include "runtime/convolution.hpp"
#include "runtime/depthwise.hpp"
#include "runtime/elementwise.hpp"
#include "runtime/model.hpp"
#include "runtime/movement.hpp"
#include "runtime/normalisation.hpp"
#include "runtime/recurrent.hpp"
#include "runtime/resampling.hpp"
#include "runtime/self_test.hpp"

namespace binweights {
inline namespace BINWEIGHTS_ISA {

inline constexpr runtime::Operator kAllOperators[runtime::kOpCount - 1] = {
    runtime::kConstant,      runtime::kDense,       runtime::kConv,       runtime::kDepthwiseConv,
    runtime::kConvTranspose, runtime::kPool,        runtime::kUpsample,   runtime::kBatchNorm,
    runtime::kLayerNorm,     runtime::kLrn,         runtime::kActivation, runtime::kSoftmax,
    runtime::kElementwise,   runtime::kConcatenate, runtime::kRearrange,  runtime::kReshape,
    runtime::kEmbedding,     runtime::kRecurrent,
};

}  // namespace BINWEIGHTS_ISA
}  // namespace binweights
