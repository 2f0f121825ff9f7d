burnish_library(nn PUBLIC burnish_ops PRIVATE burnish_dry)
