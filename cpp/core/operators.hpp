// The runtime's operators, in each instruction set's build.
#pragma once

#include <binweights/runtime/call.hpp>
#include <string_view>

namespace binweights::core {

// Takes the names that kernels_named does, and fails as it does.
Span<const runtime::Operator> operators_named(std::string_view instruction_set);

}  // namespace binweights::core
