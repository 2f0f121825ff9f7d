burnish_library(commands PUBLIC burnish_run PRIVATE burnish_dry burnish_reference)
burnish_optimise_lightly(burnish_commands)

# The program carries the shapes that the peers are measured on.
burnish_embed(burnish_commands ${PROJECT_SOURCE_DIR}/bench/shapes.json bench_shapes.inc)
burnish_embed(burnish_commands ${PROJECT_SOURCE_DIR}/bench/towers.json bench_towers.inc)
