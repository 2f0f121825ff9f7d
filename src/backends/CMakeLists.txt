burnish_add_folders(${CMAKE_CURRENT_SOURCE_DIR})
