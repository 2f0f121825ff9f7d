if(NOT CMAKE_HIP_COMPILER_LOADED)
  return()
endif()

find_library(HIP_RUNTIME_LIBRARY amdhip64 HINTS ${BURNISH_ROCM}/lib REQUIRED)
list(JOIN CMAKE_HIP_ARCHITECTURES " " architectures)

burnish_module(hip burnish_runtime burnish_amd ${HIP_RUNTIME_LIBRARY})
burnish_add_kernels(burnish_hip kernels.hip)
target_include_directories(burnish_hip PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(burnish_hip SYSTEM PRIVATE ${BURNISH_ROCM}/include)
target_compile_definitions(burnish_hip PRIVATE __HIP_PLATFORM_AMD__ BURNISH_HIP_ARCHITECTURES="${architectures}")
target_compile_options(burnish_hip PRIVATE
  "$<$<COMPILE_LANGUAGE:HIP>:-includehip/hip_runtime.h;-Wno-unused-command-line-argument;$<$<BOOL:${BURNISH_WERROR}>:-Werror>>")
cmake_path(GET HIP_RUNTIME_LIBRARY PARENT_PATH runtime_folder)
# The others are where a wheel finds the runtime on another machine.
set_target_properties(burnish_hip PROPERTIES HIP_STANDARD 20 HIP_VISIBILITY_PRESET hidden
                                             INSTALL_RPATH "${runtime_folder};$ORIGIN/../../_rocm_sdk_core/lib;/opt/rocm/lib")
