burnish_library(session PUBLIC burnish_check burnish_generate burnish_results PRIVATE burnish_dry burnish_reference)
burnish_optimise_lightly(burnish_session)

# The program carries the package's own server of Python functions.
burnish_embed(burnish_session ${PROJECT_SOURCE_DIR}/python/burnish/_functions.py functions_server.inc)
