# binweights_add_model(<target> NAME <name> SOURCE <path> [OPTIONS <option of convert>...]
#                      [SECTION <linker section>] [ARRAY] [DEPENDS <file or target>...])
#
# Converts SOURCE at build time and embeds the result in <target>, which can then include <name>.h
# for <name>_data and <name>_size. Relative paths, in OPTIONS too, start at the current source
# folder. The variable BINWEIGHTS_COMMAND overrides the search for the `binweights` program.
cmake_policy(PUSH)
cmake_policy(VERSION 3.20...4.0)

function(_binweights_find_command result)
  if(BINWEIGHTS_COMMAND)
    set(${result} "${BINWEIGHTS_COMMAND}" PARENT_SCOPE)
    return()
  endif()
  # The program runs on the build machine, so a toolchain's root must not hide it. The hints are
  # where it lies if this file came with it, in a wheel.
  set(here "${CMAKE_CURRENT_FUNCTION_LIST_DIR}")
  find_program(BINWEIGHTS_EXECUTABLE binweights
    HINTS "${here}/../../../../../bin" "${here}/../../bin" NO_CMAKE_FIND_ROOT_PATH)
  if(NOT BINWEIGHTS_EXECUTABLE)
    message(FATAL_ERROR "binweights_add_model needs the `binweights` program. "
      "Install the Python package, or set BINWEIGHTS_COMMAND to the program's path.")
  endif()
  set(${result} "${BINWEIGHTS_EXECUTABLE}" PARENT_SCOPE)
endfunction()

function(binweights_add_model target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "ARRAY" "NAME;SOURCE;SECTION" "OPTIONS;DEPENDS")
  list(REMOVE_ITEM arg_KEYWORDS_MISSING_VALUES OPTIONS DEPENDS)
  set(system_headers complex endian error features float limits link locale math memory search
    signal string strings time values)
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "binweights_add_model does not know `${arg_UNPARSED_ARGUMENTS}`. "
      "Options of `binweights convert` go after OPTIONS.")
  elseif(arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "binweights_add_model needs a value after ${arg_KEYWORDS_MISSING_VALUES}.")
  elseif(NOT TARGET ${target})
    message(FATAL_ERROR "binweights_add_model: `${target}` is not a target. Add the target first.")
  elseif(NOT DEFINED arg_SOURCE OR NOT "${arg_NAME}" MATCHES "^[A-Za-z][A-Za-z0-9_]*$")
    message(FATAL_ERROR "binweights_add_model needs a SOURCE, and a NAME that is a C identifier.")
  elseif(arg_NAME IN_LIST system_headers)
    message(FATAL_ERROR "binweights_add_model: ${arg_NAME}.h would hide the C library's header. "
      "Choose another NAME, such as ${arg_NAME}_model.")
  elseif(TARGET ${target}_${arg_NAME}_model)
    message(FATAL_ERROR "binweights_add_model: `${target}` already has a model named ${arg_NAME}.")
  endif()
  _binweights_find_command(command)

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/binweights_models/${target}")
  set(stem "${folder}/${arg_NAME}")
  file(MAKE_DIRECTORY "${folder}")
  if(CMAKE_CXX_COMPILER_LOADED)
    set(code "${stem}.cpp")
  else()
    set(code "${stem}.c")
  endif()

  # The depfile lists what was read. A checkpoint's prefix or folder is no file to depend on.
  get_filename_component(source "${arg_SOURCE}" ABSOLUTE)
  get_source_file_property(generated "${source}" GENERATED)
  if(generated)
    list(APPEND arg_DEPENDS "${source}")
  endif()

  set(embed_options --name ${arg_NAME} --header "${stem}.h")
  if(DEFINED arg_SECTION)
    list(APPEND embed_options "--section=${arg_SECTION}")
  endif()
  if(arg_ARRAY OR WIN32)
    list(APPEND embed_options --array)
  endif()

  add_custom_command(
    OUTPUT "${stem}.bin" "${code}" "${stem}.h"
    BYPRODUCTS "${stem}.manifest.json"
    COMMAND ${command} convert "${source}" "${stem}.bin" --quiet --depfile "${stem}.d" ${arg_OPTIONS}
    COMMAND ${command} embed "${stem}.bin" "${code}" --quiet ${embed_options}
    DEPENDS ${arg_DEPENDS}
    DEPFILE "${stem}.d"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Converting ${arg_SOURCE} for ${target}"
    VERBATIM)
  # A rule belongs to its folder; this carries it to a target in any other.
  add_custom_target(${target}_${arg_NAME}_model DEPENDS "${code}")
  add_dependencies(${target} ${target}_${arg_NAME}_model)

  target_sources(${target} PRIVATE "${code}")
  # Link-time optimisation does not see symbols that assembly defines.
  set_source_files_properties("${code}" TARGET_DIRECTORY ${target} PROPERTIES
    GENERATED ON SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON
    COMPILE_OPTIONS "$<$<COMPILE_LANG_AND_ID:CXX,GNU,Clang>:-fno-lto>;$<$<COMPILE_LANG_AND_ID:C,GNU,Clang>:-fno-lto>")
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${folder}>")
  # target_link_libraries would force its keyword form on the user's own calls.
  set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES binweights::binweights)
  set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES binweights::binweights)
endfunction()

cmake_policy(POP)
