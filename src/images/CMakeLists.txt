burnish_library(images PUBLIC burnish_io)
