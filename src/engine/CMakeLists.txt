find_package(yaml-cpp REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp) # Before version 0.8.
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

burnish_library(engine
  PUBLIC burnish_check burnish_data burnish_families burnish_train
  PRIVATE burnish_dry burnish_export burnish_reference burnish_report yaml-cpp::yaml-cpp)
set_source_files_properties(json_lines.cpp PROPERTIES COMPILE_DEFINITIONS BURNISH_VERSION="${PROJECT_VERSION}")

# The program carries the shapes that the peers are measured on.
burnish_embed(burnish_engine ${PROJECT_SOURCE_DIR}/bench/shapes.json bench_shapes.inc)
