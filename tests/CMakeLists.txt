find_package(GTest REQUIRED)
include(GoogleTest)

if(CMAKE_CROSSCOMPILING) # scripts/aarch64 optimises only what computes.
  target_compile_options(burnish_cpu PRIVATE -O2)
  target_compile_options(burnish_reference PRIVATE -O1)
  set_target_properties(burnish_reference PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
endif()

if(BURNISH_FUZZ)
  add_subdirectory(support)
  add_subdirectory(fuzz)
else()
  burnish_add_folders(${CMAKE_CURRENT_SOURCE_DIR})
endif()
