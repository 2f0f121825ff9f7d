if(NOT CMAKE_CUDA_COMPILER_LOADED)
  return()
endif()

find_package(CUDAToolkit 12 REQUIRED)

# What any code in the kernel vocabulary needs.
add_library(burnish_cuda_kernels INTERFACE)
target_include_directories(burnish_cuda_kernels INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(burnish_cuda_kernels INTERFACE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;$<$<BOOL:${BURNISH_WERROR}>:-Werror=all-warnings>>")

list(JOIN burnish_cuda_targets " " architectures)
burnish_module(cuda burnish_runtime $<TARGET_NAME_IF_EXISTS:burnish_hopper> burnish_cuda_kernels CUDA::cudart_static
               ${CMAKE_DL_LIBS})
burnish_add_kernels(burnish_cuda kernels.cu)
set_source_files_properties(cuda_backend.cpp PROPERTIES COMPILE_DEFINITIONS
  "BURNISH_CUDA_ARCHITECTURES=\"${architectures}\";BURNISH_HAS_HOPPER=$<TARGET_EXISTS:burnish_hopper>")
if(CMAKE_INSTALL_RPATH_USE_LINK_PATH) # cuBLASLt and NCCL are loaded at run time, but count as linked.
  set_target_properties(burnish_cuda PROPERTIES INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
endif()
