if(NOT CMAKE_CUDA_COMPILER_LOADED)
  return()
endif()

find_package(CUDAToolkit 12 REQUIRED)

file(GLOB portable_kernels CONFIGURE_DEPENDS ../gpu/*.cpp)
set_source_files_properties(${portable_kernels} PROPERTIES LANGUAGE CUDA)

burnish_module(cuda burnish_gpu CUDA::cublasLt CUDA::cudart_static)
target_include_directories(burnish_cuda PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(burnish_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>"
                                            "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${BURNISH_WERROR}>>:-Werror=all-warnings>")
