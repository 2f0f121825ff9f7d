pkg_check_modules(COMPRESSION REQUIRED IMPORTED_TARGET GLOBAL libzstd zlib)

burnish_library(data PUBLIC burnish_text PRIVATE PkgConfig::COMPRESSION Threads::Threads)
