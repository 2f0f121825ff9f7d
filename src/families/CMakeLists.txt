burnish_library(families PUBLIC burnish_nn burnish_io)
burnish_compile_apart(${CMAKE_CURRENT_SOURCE_DIR})
