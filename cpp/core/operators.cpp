#include "operators.hpp"

#include <binweights/simd.hpp>

#include "kernels.hpp"

namespace binweights::core {

namespace BINWEIGHTS_ISA {
const runtime::Operator* operators();
}
#ifdef BINWEIGHTS_X86_VARIANTS
namespace avx2 {
const runtime::Operator* operators();
}
namespace avx512 {
const runtime::Operator* operators();
}
#endif

Span<const runtime::Operator> operators_named(std::string_view instruction_set) {
  [[maybe_unused]] const std::string_view name = kernels_named(instruction_set).name;
  const runtime::Operator* first = BINWEIGHTS_ISA::operators();
#ifdef BINWEIGHTS_X86_VARIANTS
  if (name == "avx2") first = avx2::operators();
  if (name == "avx512") first = avx512::operators();
#endif
  return {first, runtime::kOpCount - 1};
}

}  // namespace binweights::core
