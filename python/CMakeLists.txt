# The package `burnish`. In a wheel, the program and its modules lie inside it; in the build folder, links stand for them.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

get_directory_property(our_options COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "") # nanobind's own sources are built here too.
file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(burnish_python NB_SUPPRESS_WARNINGS STABLE_ABI ${sources})
burnish_compile_as_one(burnish_python)
target_compile_options(burnish_python PRIVATE ${our_options})
target_link_libraries(burnish_python PRIVATE burnish_commands)
target_link_options(burnish_python PRIVATE LINKER:--exclude-libs,ALL)

set(package ${CMAKE_CURRENT_BINARY_DIR}/burnish)
set_target_properties(burnish_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
                                                INSTALL_RPATH $ORIGIN/lib/burnish
                                                BUILD_WITH_INSTALL_RPATH ON)
if(SKBUILD)
  install(TARGETS burnish_python LIBRARY DESTINATION .)
else()
  file(MAKE_DIRECTORY ${package})
  file(GLOB files CONFIGURE_DEPENDS burnish/*.* burnish/chat_templates burnish/trainers)
  foreach(file IN LISTS files ITEMS ../../bin ../../lib)
    cmake_path(GET file FILENAME name)
    file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
