// The kernels of the instruction set being compiled.
//
// Files in this folder keep all code in that set's namespace or in an unnamed one, and instantiate
// no standard templates that emit code: the linker keeps one copy of those, perhaps AVX-512's.
#pragma once

#include <binweights/simd.hpp>

#include "../kernels.hpp"

namespace binweights::core::BINWEIGHTS_ISA {

Cast find_cast(DType from, DType to);
void swap_bytes(std::byte* data, std::size_t words, std::size_t word_size);
void transpose(const Transposition& job);

extern const Kernels kKernels;

}  // namespace binweights::core::BINWEIGHTS_ISA
