# Each *_test.cpp is a program. The build type and sanitizers come from the command line.
file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
foreach(source ${tests})
  binweights_add_test_program(${source} name)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
