find_package(nlohmann_json 3.11 REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

burnish_library(io PUBLIC burnish_core PRIVATE nlohmann_json::nlohmann_json PkgConfig::UTF8PROC ${CMAKE_DL_LIBS})
target_include_directories(burnish_io SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
