pkg_check_modules(WEIGHTS_PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)

burnish_library(weights PUBLIC burnish_families burnish_images burnish_text PRIVATE PkgConfig::WEIGHTS_PCRE2)
