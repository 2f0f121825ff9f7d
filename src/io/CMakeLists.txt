find_package(nlohmann_json 3.11 REQUIRED)

burnish_library(io PUBLIC burnish_core PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
