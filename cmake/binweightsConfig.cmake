# Gives binweights::binweights, binweights::c and binweights_add_model().
if(CMAKE_VERSION VERSION_LESS 3.20)
  set(binweights_FOUND FALSE)
  set(binweights_NOT_FOUND_MESSAGE "binweights needs CMake 3.20 or later.")
  return()
endif()

include("${CMAKE_CURRENT_LIST_DIR}/binweightsTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/binweightsAddModel.cmake")
