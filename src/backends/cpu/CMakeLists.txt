if(BURNISH_FUZZ) # No parser computes, and Clang's OpenMP would be one more thing to install.
  return()
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)
pkg_check_modules(highway REQUIRED IMPORTED_TARGET libhwy)
# oneDNN's own CMake package wants OpenCL's headers on Debian.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

burnish_module(cpu burnish_ops ${DNNL_LIBRARY} OpenMP::OpenMP_CXX PkgConfig::highway)
target_include_directories(burnish_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_compile_options(burnish_cpu PRIVATE -fno-math-errno) # Lets square roots be vectorised.
target_link_options(burnish_cpu PRIVATE LINKER:-z,initfirst) # See limit_spinning in process.cpp.

# Highway includes each file again for each instruction set, so these cannot be one unit. They share their headers
# precompiled instead.
target_precompile_headers(burnish_cpu PRIVATE <algorithm> <cmath> cpu_ops.h targets.h <hwy/targets.h>
                          $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:<immintrin.h$<ANGLE-R>>)
