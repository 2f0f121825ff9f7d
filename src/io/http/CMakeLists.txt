find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

burnish_module(http burnish_core CURL::libcurl OpenSSL::Crypto)
