pkg_check_modules(highway REQUIRED IMPORTED_TARGET libhwy)

burnish_tests(backends burnish_check burnish_generate burnish_reference burnish_small_model PkgConfig::highway burnish_io)
target_sources(backends_tests PRIVATE backend_suite.cpp operands.cpp)

set_source_files_properties(operands.cpp PROPERTIES COMPILE_OPTIONS -O1) # It touches every value.

add_dependencies(backends_tests burnish_emulators)
foreach(module IN ITEMS burnish_cpu burnish_cuda burnish_hip)
  if(TARGET ${module})
    add_dependencies(backends_tests ${module})
  endif()
endforeach()
