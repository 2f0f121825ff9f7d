file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(burnish ${sources})
target_link_libraries(burnish PRIVATE burnish_engine fmt::fmt)
install(TARGETS burnish RUNTIME DESTINATION bin)

# The program looks for its modules in ../lib.
foreach(module IN ITEMS burnish_columnar burnish_cpu burnish_cuda burnish_hip burnish_http)
  if(TARGET ${module})
    add_dependencies(burnish ${module})
    set_target_properties(${module} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${module} LIBRARY DESTINATION lib)
  endif()
endforeach()
