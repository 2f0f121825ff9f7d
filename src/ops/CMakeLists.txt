burnish_library(ops PUBLIC burnish_core)
