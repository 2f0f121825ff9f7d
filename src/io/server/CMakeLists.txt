pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)

burnish_module(server PkgConfig::httplib Threads::Threads)
target_include_directories(burnish_server PRIVATE ${PROJECT_SOURCE_DIR}/src)
