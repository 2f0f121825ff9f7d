burnish_library(train PUBLIC burnish_nn PRIVATE burnish_dry)
