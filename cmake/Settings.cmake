# Language level, warnings and output folders for every target.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON) # The static libraries also go into modules.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON CACHE BOOL "Look for libraries where the build found them; off for packages")
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # CMake keeps these once for all languages, so enabling HIP has left Clang's.
  set(CMAKE_PCH_EXTENSION .gch)
  set(CMAKE_PCH_PROLOGUE "#pragma GCC system_header")
else()
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON) # Clang rejects one that ccache has brought back.
endif()

# Designated initialisers leave optional op arguments out on purpose.
set(burnish_warnings -Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND burnish_warnings -Wno-restrict -Wno-maybe-uninitialized) # False alarms inside GCC 12's own library.
endif()
if(BURNISH_WERROR)
  list(APPEND burnish_warnings -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${burnish_warnings}>")

# On Arm the compiler would fuse products into sums, and quantising and merging would give other bytes than on x86.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-Wno-psabi>")
endif()

if(BURNISH_SANITIZE)
  set(burnish_sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${burnish_sanitizers};-D_GLIBCXX_ASSERTIONS>")
  add_link_options(${burnish_sanitizers})
endif()
