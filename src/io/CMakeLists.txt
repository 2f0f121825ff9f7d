find_package(nlohmann_json 3.11 REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

burnish_library(io PUBLIC burnish_core PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_include_directories(burnish_io SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
