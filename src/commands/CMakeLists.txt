burnish_library(commands PUBLIC burnish_run PRIVATE burnish_dry burnish_reference)
set_source_files_properties(json_lines.cpp PROPERTIES COMPILE_DEFINITIONS BURNISH_VERSION="${PROJECT_VERSION}")

# The program carries the shapes that the peers are measured on.
burnish_embed(burnish_commands ${PROJECT_SOURCE_DIR}/bench/shapes.json bench_shapes.inc)
