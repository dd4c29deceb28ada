// Only the operators are built here. The Model that calls them is built once, for any CPU.
#include <binweights/runtime.hpp>

namespace binweights::core::BINWEIGHTS_ISA {

const runtime::Operator* operators() { return kAllOperators; }

}  // namespace binweights::core::BINWEIGHTS_ISA
