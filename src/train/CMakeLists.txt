burnish_library(train PUBLIC burnish_execute PRIVATE burnish_dry)
