# Apache Arrow comes from the folder that scripts/arrow fills, or else from the system. Without it the module is left out.
option(BURNISH_PARQUET "Read Parquet and Arrow files if Apache Arrow is present" ON)
if(NOT BURNISH_PARQUET)
  return()
endif()

execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/arrow --folder
                OUTPUT_VARIABLE arrow_folder OUTPUT_STRIP_TRAILING_WHITESPACE)
file(GLOB arrow_libraries CONFIGURE_DEPENDS ${arrow_folder}/lib*.so.*)
if(arrow_libraries)
  burnish_module(columnar burnish_images ${arrow_libraries})
  target_include_directories(burnish_columnar SYSTEM PRIVATE ${arrow_folder}/include)
  set_target_properties(burnish_columnar PROPERTIES INSTALL_RPATH $ORIGIN)
  install(FILES ${arrow_libraries} DESTINATION lib)
  return()
endif()

find_package(Parquet QUIET)
if(Parquet_FOUND AND Parquet_VERSION VERSION_GREATER_EQUAL 21)
  burnish_module(columnar burnish_images Parquet::parquet_shared)
else()
  message(NOTICE "Apache Arrow was not found, so this build will not read Parquet; scripts/arrow fetches it")
endif()
