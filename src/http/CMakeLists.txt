find_package(CURL REQUIRED)

burnish_module(http burnish_core CURL::libcurl)
