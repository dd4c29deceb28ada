# Each *_test.cpp is a program. The build type and sanitizers come from the command line.
file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE binweights_core)
  target_compile_definitions(${name} PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
  add_test(NAME ${name} COMMAND ${name})
endforeach()
