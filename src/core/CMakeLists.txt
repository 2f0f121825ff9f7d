burnish_library(core PUBLIC fmt::fmt)
target_include_directories(burnish_core PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
