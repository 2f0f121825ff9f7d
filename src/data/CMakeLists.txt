pkg_check_modules(COMPRESSION REQUIRED IMPORTED_TARGET GLOBAL liblzma libzstd minizip zlib)
pkg_check_modules(PUGIXML REQUIRED IMPORTED_TARGET GLOBAL pugixml)
find_package(BZip2 REQUIRED)

burnish_library(data PUBLIC burnish_images burnish_text
                PRIVATE BZip2::BZip2 PkgConfig::COMPRESSION PkgConfig::PUGIXML Threads::Threads)
