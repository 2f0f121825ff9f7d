burnish_tests(backends burnish_reference ${CMAKE_DL_LIBS})
target_sources(backends_tests PRIVATE backend_suite.cpp operands.cpp)

foreach(module IN ITEMS burnish_cpu burnish_cuda burnish_emulator)
  if(TARGET ${module})
    add_dependencies(backends_tests ${module})
  endif()
endforeach()
