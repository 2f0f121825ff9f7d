# The CUDA back end's fast paths for sm_90. They use instructions that exist on no other architecture.
if(NOT CMAKE_CUDA_COMPILER_LOADED OR NOT burnish_cuda_targets MATCHES "(^|;)90")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cu)
add_library(burnish_hopper OBJECT ${sources})
target_link_libraries(burnish_hopper PRIVATE burnish_ops burnish_cuda_kernels)
target_compile_options(burnish_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)
set_target_properties(burnish_hopper PROPERTIES CUDA_ARCHITECTURES OFF CUDA_VISIBILITY_PRESET hidden)
