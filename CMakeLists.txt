cmake_minimum_required(VERSION 3.25)

find_program(BURNISH_CCACHE ccache)
if(BURNISH_CCACHE)
  # The first setting spares a run of the preprocessor. Without the second, ccache leaves alone whatever uses a
  # precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_DEPEND=1 CCACHE_SLOPPINESS=pch_defines,time_macros ${BURNISH_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${BURNISH_CCACHE})
  set(CMAKE_HIP_COMPILER_LAUNCHER ${BURNISH_CCACHE})
endif()

project(Burnish VERSION 0.1.0 LANGUAGES CXX)

option(BURNISH_TESTS "Build the tests" ON)
option(BURNISH_PYTHON_PACKAGE "Build the Python package; Python_EXECUTABLE must have nanobind" OFF)
option(BURNISH_UNITY "Compile the files of a library as one unit: quicker from nothing, and slower after one edit" ON)
option(BURNISH_WERROR "Treat warnings as errors" OFF)
option(BURNISH_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(BURNISH_FUZZ "Build the libFuzzer programs instead of the tests; the preset fuzz has the flags" OFF)

include(cmake/Toolkits.cmake)
include(cmake/Settings.cmake)
include(cmake/Targets.cmake)

find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# Under pip, no script has fetched Arrow. The variables that pip sets would hide pip itself.
if(SKBUILD AND (BURNISH_PARQUET OR NOT DEFINED BURNISH_PARQUET))
  execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE
                          ${PROJECT_SOURCE_DIR}/scripts/arrow)
endif()

burnish_precompile_common_headers()
burnish_add_folders(src)
add_subdirectory(cli)
if(BURNISH_PYTHON_PACKAGE)
  add_subdirectory(python)
endif()
include(cmake/Install.cmake)

if(BURNISH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
