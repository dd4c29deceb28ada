# The header-only device library, and how it is installed.
add_library(binweights INTERFACE)
add_library(binweights::binweights ALIAS binweights)
target_include_directories(binweights INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp/include>)
target_compile_features(binweights INTERFACE cxx_std_17)

if(SKBUILD)
  install(DIRECTORY cpp/include DESTINATION binweights)
endif()
