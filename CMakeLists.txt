cmake_minimum_required(VERSION 3.20...4.0)

file(STRINGS python/binweights/_version.py version_line REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(binweights VERSION ${version} LANGUAGES CXX)

# Inside another project, which may be a wheel itself, there is only the device library.
string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)
set(wheel OFF)
if(top_level AND SKBUILD)
  set(wheel ON)
endif()

option(BINWEIGHTS_PYTHON "Build the Python extension" ${wheel})
option(BINWEIGHTS_INSTALL "Install the headers and the CMake package" ${top_level})
option(BINWEIGHTS_TESTS "Build the C++ tests" OFF)
option(BINWEIGHTS_FUZZERS "With the tests, build the fuzzers; needs Clang" OFF)

include(cmake/device.cmake)

if(BINWEIGHTS_PYTHON OR BINWEIGHTS_TESTS)
  include(cmake/core.cmake)
endif()

if(BINWEIGHTS_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
  pybind11_add_module(_core NO_EXTRAS ${binding_sources})
  target_link_libraries(_core PRIVATE binweights_core)
  install(TARGETS _core LIBRARY DESTINATION binweights)
endif()

if(BINWEIGHTS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
