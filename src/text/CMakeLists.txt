pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)

burnish_library(text PUBLIC burnish_io PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)
if(BURNISH_SANITIZE)
  set_source_files_properties(jinja/workspace.cpp PROPERTIES COMPILE_DEFINITIONS BURNISH_SANITIZE)
endif()
