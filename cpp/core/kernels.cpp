#include "kernels.hpp"

#include <binweights/simd.hpp>
#include <stdexcept>
#include <string>

namespace binweights::core {

namespace BINWEIGHTS_ISA {
extern const Kernels kKernels;
}
#ifdef BINWEIGHTS_X86_VARIANTS
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}
#endif

std::vector<const Kernels*> available_kernels() {
  std::vector<const Kernels*> builds;
#ifdef BINWEIGHTS_X86_VARIANTS
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    builds.push_back(&avx512::kKernels);
  }
  // Every CPU with both of these has F16C, which older compilers cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    builds.push_back(&avx2::kKernels);
  }
#endif
  builds.push_back(&BINWEIGHTS_ISA::kKernels);
  return builds;
}

const Kernels& kernels_named(std::string_view name) {
  static const std::vector<const Kernels*> builds = available_kernels();
  for (const Kernels* build : builds) {
    if (name.empty() || name == build->name) return *build;
  }
  throw std::invalid_argument("this CPU has no instruction set '" + std::string(name) + "'");
}

}  // namespace binweights::core
