pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)

burnish_library(text PUBLIC burnish_io PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)
