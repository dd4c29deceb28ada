# The host engine, with its kernels built once per instruction set.
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Stored values must not depend on whether the CPU can fuse a multiply and an add.
add_compile_options(-Wall -Wextra -ffp-contract=off)
add_compile_definitions(_FILE_OFFSET_BITS=64)

find_package(Threads REQUIRED)
file(GLOB core_sources CONFIGURE_DEPENDS cpp/core/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS cpp/core/kernels/*.cpp)
add_library(binweights_core STATIC ${core_sources})
target_include_directories(binweights_core INTERFACE cpp)
target_link_libraries(binweights_core PUBLIC binweights::binweights Threads::Threads)

function(binweights_add_kernels name)
  add_library(binweights_${name} OBJECT ${kernel_sources})
  target_link_libraries(binweights_${name} PRIVATE binweights::binweights)
  # Without these two, the compiler will not vectorise a loop that compares floats.
  target_compile_options(binweights_${name} PRIVATE -fno-trapping-math -fno-math-errno ${ARGN})
  target_sources(binweights_core PRIVATE $<TARGET_OBJECTS:binweights_${name}>)
endfunction()

binweights_add_kernels(baseline)

# Flags that raise the baseline (-march=native) leave just that one build.
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("
  #if !defined(__x86_64__) || defined(__AVX2__)
  #error
  #endif
  int main() {}" BINWEIGHTS_X86_VARIANTS)
if(BINWEIGHTS_X86_VARIANTS)
  set(avx2_flags -mavx2 -mfma -mf16c)
  binweights_add_kernels(avx2 ${avx2_flags})
  binweights_add_kernels(avx512 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  target_compile_definitions(binweights_core PRIVATE BINWEIGHTS_X86_VARIANTS)
endif()
