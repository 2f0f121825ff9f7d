burnish_library(families PUBLIC burnish_nn burnish_io)
