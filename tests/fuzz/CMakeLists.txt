# Each NAME_fuzzer.cpp is a libFuzzer program. The sanitizers come from the command line.
file(GLOB fuzzers CONFIGURE_DEPENDS *_fuzzer.cpp)
foreach(source ${fuzzers})
  binweights_add_test_program(${source} name)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
