find_package(nlohmann_json 3.11 REQUIRED)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

burnish_library(io PUBLIC burnish_platform PRIVATE nlohmann_json::nlohmann_json PkgConfig::UTF8PROC)
