# A project of its own, which carries a Keras model's weights in two programs. From examples/:
#   cmake -S firmware -B build -Dbinweights_DIR="$(binweights --cmake-dir)"
#   cmake --build build && ctest --test-dir build --verbose
# For another CPU, add -DCMAKE_TOOLCHAIN_FILE=toolchains/NAME.cmake. ctest then runs under QEMU.
cmake_minimum_required(VERSION 3.20)
project(firmware C CXX)

find_package(binweights REQUIRED)

add_executable(app_cpp main.cpp)
binweights_add_model(app_cpp NAME shapes SOURCE ../shapes.h5 OPTIONS --dtype float16)

add_executable(app_c main.c)
target_link_libraries(app_c PRIVATE binweights::c)
binweights_add_model(app_c NAME shapes SOURCE ../shapes.h5 OPTIONS --metadata board=demo)

enable_testing()
foreach(app app_cpp app_c)
  target_sources(${app} PRIVATE ${BOARD_SOURCES})
  add_test(NAME ${app} COMMAND ${app})
endforeach()
