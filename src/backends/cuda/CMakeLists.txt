if(NOT CMAKE_CUDA_COMPILER_LOADED)
  return()
endif()

find_package(CUDAToolkit 12 REQUIRED)

# What any code in the kernel vocabulary needs.
add_library(burnish_cuda_kernels INTERFACE)
target_include_directories(burnish_cuda_kernels INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(burnish_cuda_kernels INTERFACE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;$<$<BOOL:${BURNISH_WERROR}>:-Werror=all-warnings>>")

burnish_module(cuda burnish_runtime burnish_hopper burnish_cuda_kernels CUDA::cublasLt CUDA::cudart_static
               ${CMAKE_DL_LIBS})
burnish_add_kernels(burnish_cuda kernels.cu)
