# What the AMD back end does without HIP's headers. The tests run all of it without a GPU.
burnish_library(amd PUBLIC burnish_ops burnish_io)
