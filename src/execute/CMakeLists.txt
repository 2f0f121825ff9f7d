burnish_library(execute PUBLIC burnish_nn burnish_ranks)
