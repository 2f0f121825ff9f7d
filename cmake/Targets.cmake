# One target for each folder, made of all the sources below it, so that the link graph is the layering.

# Parsing these takes a third of a file's time, so the libraries share them precompiled. Files still include what they
# use: clang-tidy reads them without this.
function(burnish_precompile_common_headers)
  file(CONFIGURE OUTPUT common_headers.cpp CONTENT "")
  add_library(burnish_common_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/common_headers.cpp)
  target_link_libraries(burnish_common_headers PRIVATE fmt::fmt)
  target_precompile_headers(burnish_common_headers PRIVATE <algorithm> <array> <cmath> <filesystem> <functional> <map>
                            <memory> <optional> <set> <span> <string> <variant> <vector> <fmt/format.h>)
endfunction()

# Most of a file's time goes on headers and templates that its neighbours use too. So the target's sources are compiled
# as one unit, and the names in their anonymous namespaces must differ.
function(burnish_compile_as_one target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${BURNISH_UNITY} UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# For a target that only directs the work of others. Little time is spent in it, and -O2 takes 40% longer to compile.
function(burnish_optimise_lightly target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

# Adds each child of `parent` that has a CMakeLists.txt.
function(burnish_add_folders parent)
  file(GLOB lists CONFIGURE_DEPENDS ${parent}/*/CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()

# burnish_library(<name> [PUBLIC <library>...] [PRIVATE <library>...]) makes the static library burnish_<name>.
# A child folder with a CMakeLists.txt of its own holds a module, and is not part of the library.
function(burnish_library name)
  cmake_parse_arguments(link "" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    file(GLOB_RECURSE module_sources ${folder}/*.cpp)
    list(REMOVE_ITEM sources ${module_sources})
    add_subdirectory(${folder})
  endforeach()
  add_library(burnish_${name} STATIC ${sources})
  target_link_libraries(burnish_${name} PUBLIC ${link_PUBLIC} PRIVATE ${link_PRIVATE})
  target_precompile_headers(burnish_${name} REUSE_FROM burnish_common_headers)
  burnish_compile_as_one(burnish_${name})
endfunction()

# burnish_module(<name> <library>...) makes lib/libburnish_<name>.so, which the program loads on demand.
function(burnish_module name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
  add_library(burnish_${name} MODULE ${sources})
  target_link_libraries(burnish_${name} PRIVATE ${ARGN})
  target_link_options(burnish_${name} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(burnish_${name} PROPERTIES CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  set_property(GLOBAL APPEND PROPERTY BURNISH_MODULES burnish_${name})
endfunction()

# burnish_embed(<target> <file> <name>) lets the target's sources include the file's text as a string literal.
function(burnish_embed target file name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  file(CONFIGURE OUTPUT ${name} CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# burnish_add_kernels(<target> <file>) compiles the portable GPU kernels into the target, in the language of <file> and
# with the target's gpu_platform.h. They are one unit, since each architecture's pass reads every header again.
function(burnish_add_kernels target file)
  file(GLOB lines CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/src/backends/gpu/*.cpp)
  list(TRANSFORM lines REPLACE ".+" "#include \"\\0\"  // NOLINT(bugprone-suspicious-include)\n")
  string(JOIN "" text ${lines})
  file(CONFIGURE OUTPUT ${file} CONTENT "${text}")
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${file})
endfunction()

# burnish_tests(<name> <library>...) makes the program <name>_tests from each *_test.cpp below this folder.
function(burnish_tests name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
  add_executable(${name}_tests ${sources})
  target_link_libraries(${name}_tests PRIVATE ${ARGN} burnish_test_support GTest::gtest_main)
  target_compile_options(${name}_tests PRIVATE -O0) # Test bodies take longer to optimise than to run.
  burnish_compile_as_one(${name}_tests)
  gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
endfunction()
