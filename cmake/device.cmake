# The header-only device library, and the CMake package that installs it.
include(cmake/binweightsAddModel.cmake)

# A wheel keeps both inside the Python package, where --include-dir and --cmake-dir point.
if(wheel)
  set(include_dir binweights/include)
  set(package_dir binweights/cmake)
else()
  include(GNUInstallDirs)
  set(include_dir ${CMAKE_INSTALL_INCLUDEDIR})
  set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/binweights)
endif()

add_library(binweights INTERFACE)
add_library(binweights::binweights ALIAS binweights)
target_include_directories(binweights INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp/include>" "$<INSTALL_INTERFACE:${include_dir}>")
target_compile_features(binweights INTERFACE cxx_std_17)

# The C interface is compiled as part of the user's target, and so with its flags for the CPU.
add_library(binweights_c INTERFACE)
add_library(binweights::c ALIAS binweights_c)
set_target_properties(binweights_c PROPERTIES EXPORT_NAME c)
target_link_libraries(binweights_c INTERFACE binweights)
target_sources(binweights_c INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp/include/binweights/c_api.cpp>"
  "$<INSTALL_INTERFACE:${include_dir}/binweights/c_api.cpp>")

if(BINWEIGHTS_INSTALL)
  include(CMakePackageConfigHelpers)
  write_basic_package_version_file(binweightsConfigVersion.cmake
    COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
  install(DIRECTORY cpp/include/binweights DESTINATION ${include_dir})
  install(TARGETS binweights binweights_c EXPORT binweightsTargets)
  install(EXPORT binweightsTargets NAMESPACE binweights:: DESTINATION ${package_dir})
  install(FILES cmake/binweightsConfig.cmake cmake/binweightsAddModel.cmake
    "${PROJECT_BINARY_DIR}/binweightsConfigVersion.cmake" DESTINATION ${package_dir})
endif()
