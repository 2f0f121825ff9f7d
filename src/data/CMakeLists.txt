burnish_library(data PUBLIC burnish_text PRIVATE Threads::Threads)
