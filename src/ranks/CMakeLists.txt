burnish_library(ranks PUBLIC burnish_io burnish_ops Threads::Threads)
