burnish_library(dry PUBLIC burnish_ops)
