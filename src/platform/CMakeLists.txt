find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

burnish_library(platform PUBLIC burnish_core PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(burnish_platform SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
