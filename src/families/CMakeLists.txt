pkg_check_modules(FAMILIES_PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)

burnish_library(families PUBLIC burnish_nn burnish_io PRIVATE PkgConfig::FAMILIES_PCRE2)
