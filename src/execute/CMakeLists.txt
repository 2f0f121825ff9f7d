burnish_library(execute PUBLIC burnish_nn burnish_ranks PRIVATE burnish_dry)
