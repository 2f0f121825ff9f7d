find_package(GTest REQUIRED)
include(GoogleTest)

if(BURNISH_FUZZ)
  add_subdirectory(support)
  add_subdirectory(fuzz)
else()
  burnish_add_folders(${CMAKE_CURRENT_SOURCE_DIR})
endif()
