burnish_library(train PUBLIC burnish_nn burnish_ranks PRIVATE burnish_dry)
