file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(burnish ${sources})
target_link_libraries(burnish PRIVATE burnish_commands fmt::fmt)
burnish_compile_by_folder(burnish)
