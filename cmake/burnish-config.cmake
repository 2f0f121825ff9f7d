# find_package(burnish) gives the static library burnish::burnish and the function burnish_add_modules.

include(CMakeFindDependencyMacro)
find_dependency(BZip2)
find_dependency(fmt)
find_dependency(nlohmann_json)
find_dependency(PkgConfig)
find_dependency(Threads)
find_dependency(yaml-cpp)
if(NOT TARGET yaml-cpp::yaml-cpp) # Before version 0.8.
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()
pkg_check_modules(COMPRESSION REQUIRED QUIET IMPORTED_TARGET liblzma libzstd minizip zlib)
pkg_check_modules(PUGIXML REQUIRED QUIET IMPORTED_TARGET pugixml)
pkg_check_modules(WEIGHTS_PCRE2 REQUIRED QUIET IMPORTED_TARGET libpcre2-8)
pkg_check_modules(PCRE2 REQUIRED QUIET IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED QUIET IMPORTED_TARGET libutf8proc)

include(${CMAKE_CURRENT_LIST_DIR}/burnish-targets.cmake)

# A program looks for the modules in ../lib. This builds `target` in bin/, unless it has a folder already, and links the
# installed modules into the lib/ beside that.
function(burnish_add_modules target)
  get_target_property(folder ${target} RUNTIME_OUTPUT_DIRECTORY)
  if(NOT folder)
    set_property(TARGET ${target} PROPERTY RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/bin)
  endif()
  cmake_path(SET installed NORMALIZE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../..)
  file(GLOB files RELATIVE ${installed} ${installed}/libburnish_*.so ${installed}/libarrow.so.* ${installed}/libparquet.so.*)
  set(lib $<TARGET_FILE_DIR:${target}>/../lib)
  foreach(file IN LISTS files)
    add_custom_command(TARGET ${target} POST_BUILD VERBATIM
                       COMMAND ${CMAKE_COMMAND} -E make_directory ${lib}
                       COMMAND ${CMAKE_COMMAND} -E create_symlink ${installed}${file} ${lib}/${file})
  endforeach()
endfunction()
