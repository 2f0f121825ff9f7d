# Turns on the language of each GPU toolkit that is present.

option(BURNISH_CUDA "Build the CUDA back end if its toolkit is present" ON)
if(BURNISH_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    # Machine code for sm_80 to sm_90, and PTX that the driver compiles for newer cards.
    set(CMAKE_CUDA_ARCHITECTURES "80;90-real" CACHE STRING "The NVIDIA architectures to build for")
    enable_language(CUDA)
    # The same list, with a word such as `native` written out.
    string(TOUPPER "CMAKE_CUDA_ARCHITECTURES_${CMAKE_CUDA_ARCHITECTURES}" written_out)
    string(REPLACE "-" "_" written_out "${written_out}")
    set(burnish_cuda_targets ${CMAKE_CUDA_ARCHITECTURES})
    if(DEFINED "${written_out}")
      set(burnish_cuda_targets ${${written_out}})
    endif()
    if(CMAKE_VERSION VERSION_LESS 3.25.2) # It does not know nvcc's flag for C++20.
      set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
      set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    endif()
  else()
    unset(CMAKE_CUDA_COMPILER CACHE) # Look again next time.
    message(STATUS "nvcc is not on the PATH, so the CUDA back end is left out")
  endif()
endif()

option(BURNISH_HIP "Build the AMD back end if ROCm, or the toolchain of scripts/hip-toolchain, is present" ON)
if(BURNISH_HIP)
  set(cache_home "$ENV{XDG_CACHE_HOME}")
  if(NOT cache_home)
    set(cache_home "$ENV{HOME}/.cache")
  endif()
  find_path(BURNISH_ROCM include/hip/hip_runtime_api.h
            PATHS ENV ROCM_PATH /opt/rocm ${cache_home}/burnish/hip /usr NO_DEFAULT_PATH DOC "The root of ROCm")
  if(BURNISH_ROCM)
    find_program(CMAKE_HIP_COMPILER NAMES amdclang++ clang++ PATHS ${BURNISH_ROCM}/lib/llvm/bin ${BURNISH_ROCM}/llvm/bin
                 NO_DEFAULT_PATH)
    find_program(CMAKE_HIP_COMPILER NAMES clang++-21 clang++-20 clang++-19)
  endif()
  if(BURNISH_ROCM AND CMAKE_HIP_COMPILER)
    if(NOT CMAKE_HIP_ARCHITECTURES)
      set(known "")
      foreach(architecture IN ITEMS gfx90a gfx942 gfx1030 gfx1100 gfx1151 gfx1152 gfx1201)
        execute_process(COMMAND ${CMAKE_HIP_COMPILER} -x hip --offload-arch=${architecture} -nogpuinc -nogpulib
                                -fsyntax-only /dev/null RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
        if(status EQUAL 0)
          list(APPEND known ${architecture})
        else()
          message(WARNING "This ROCm's compiler does not know ${architecture}, so that is left out")
        endif()
      endforeach()
      set(CMAKE_HIP_ARCHITECTURES ${known} CACHE STRING "The AMD architectures to build for")
    endif()
    set(CMAKE_HIP_COMPILER_ROCM_ROOT ${BURNISH_ROCM})
    if(EXISTS ${BURNISH_ROCM}/conda-meta) # The system's clang must be told where each part is.
      set(CMAKE_HIP_FLAGS_INIT
          "--rocm-path=${BURNISH_ROCM} --rocm-device-lib-path=${BURNISH_ROCM}/lib/amdgcn/bitcode -L${BURNISH_ROCM}/lib")
    endif()
    enable_language(HIP)
  else()
    message(STATUS "ROCm was not found, so the AMD back end is left out")
  endif()
endif()
