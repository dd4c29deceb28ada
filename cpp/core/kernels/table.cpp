#include "variant.hpp"

#define BINWEIGHTS_QUOTE_TOKEN(token) #token
#define BINWEIGHTS_QUOTE(macro) BINWEIGHTS_QUOTE_TOKEN(macro)

namespace binweights::core::BINWEIGHTS_ISA {

const Kernels kKernels = {
    BINWEIGHTS_QUOTE(BINWEIGHTS_ISA),
    find_cast,
    swap_bytes,
    transpose,
    weave,
    kQuantizing,
    kFloats,
    kDoubles,
};

}  // namespace binweights::core::BINWEIGHTS_ISA
