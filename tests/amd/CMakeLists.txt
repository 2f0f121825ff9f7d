burnish_tests(amd burnish_amd)

# Stand-ins for hipBLAS as ROCm 6 and 7 export it.
foreach(rocm IN ITEMS 6 7)
  add_library(burnish_fake_hipblas_${rocm} MODULE fake_hipblas.cpp)
  target_link_libraries(burnish_fake_hipblas_${rocm} PRIVATE burnish_core)
  target_compile_definitions(burnish_fake_hipblas_${rocm} PRIVATE BURNISH_FAKE_ROCM=${rocm})
  add_dependencies(amd_tests burnish_fake_hipblas_${rocm})
endforeach()

# Preloaded, it shows the real HIP module a GPU that runs no kernel.
if(TARGET burnish_hip)
  add_library(burnish_fake_hip_runtime MODULE fake_hip_runtime.cpp)
  target_include_directories(burnish_fake_hip_runtime SYSTEM PRIVATE ${BURNISH_ROCM}/include)
  target_compile_definitions(burnish_fake_hip_runtime PRIVATE __HIP_PLATFORM_AMD__)
endif()
