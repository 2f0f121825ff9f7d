burnish_library(core PUBLIC fmt::fmt)
target_include_directories(burnish_core PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS BURNISH_VERSION="${PROJECT_VERSION}")
