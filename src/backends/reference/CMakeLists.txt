burnish_library(reference PUBLIC burnish_ops)
