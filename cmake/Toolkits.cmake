# Turns on the language of each GPU toolkit that is wanted and present. What is found is not cached, so the next build
# follows a change of card. Architectures that the user names are taken as they are.

include(${CMAKE_CURRENT_LIST_DIR}/Gpus.cmake)

set(choices "AUTO: for this machine's GPUs, if any. ON: for all common ones. OFF: for none")
set(BURNISH_CUDA AUTO CACHE STRING "Whether to build the CUDA back end. ${choices}")
set(BURNISH_HIP AUTO CACHE STRING "Whether to build the AMD back end. ${choices}")

set(burnish_cuda_targets ${CMAKE_CUDA_ARCHITECTURES})
if(NOT burnish_cuda_targets)
  set(burnish_cuda_targets $ENV{CUDAARCHS})
endif()
set(are_named "${burnish_cuda_targets}")
if(NOT are_named AND BURNISH_CUDA STREQUAL "AUTO")
  burnish_find_nvidia_gpus(burnish_cuda_targets)
elseif(NOT are_named)
  set(burnish_cuda_targets ${burnish_common_cuda_targets})
endif()

if(BURNISH_CUDA AND burnish_cuda_targets)
  find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
               PATH_SUFFIXES bin)
  if(CMAKE_CUDA_COMPILER)
    if(NOT are_named)
      burnish_fit_to_nvcc(burnish_cuda_targets ${CMAKE_CUDA_COMPILER})
    endif()
    set(CMAKE_CUDA_ARCHITECTURES ${burnish_cuda_targets})
    enable_language(CUDA)
    string(TOUPPER "CMAKE_CUDA_ARCHITECTURES_${CMAKE_CUDA_ARCHITECTURES}" written_out) # For a word such as `native`.
    string(REPLACE "-" "_" written_out "${written_out}")
    if(DEFINED "${written_out}")
      set(burnish_cuda_targets ${${written_out}})
    endif()
    if(CMAKE_VERSION VERSION_LESS 3.25.2) # It does not know nvcc's flag for C++20.
      set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
      set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    endif()
  else()
    message(WARNING "nvcc was not found, so this build cannot use an NVIDIA GPU; install the CUDA toolkit, or a wheel")
  endif()
endif()

if(BURNISH_HIP)
  set(cache_home "$ENV{XDG_CACHE_HOME}")
  if(NOT cache_home)
    set(cache_home "$ENV{HOME}/.cache")
  endif()
  burnish_ask(rocm_of_pip "/[^\n]+" PROGRAMS rocm-sdk ARGUMENTS path --root)
  find_path(BURNISH_ROCM include/hip/hip_runtime_api.h
            PATHS ENV ROCM_PATH ENV ROCM_HOME ${rocm_of_pip} /opt/rocm ${cache_home}/burnish/hip /usr NO_DEFAULT_PATH
            DOC "The root of ROCm")
  set(burnish_hip_targets ${CMAKE_HIP_ARCHITECTURES})
  if(NOT burnish_hip_targets AND BURNISH_HIP STREQUAL "AUTO")
    burnish_find_amd_gpus(burnish_hip_targets ${BURNISH_ROCM})
  elseif(NOT burnish_hip_targets)
    set(burnish_hip_targets ${burnish_common_hip_targets})
  endif()
endif()

if(BURNISH_HIP AND burnish_hip_targets)
  if(BURNISH_ROCM)
    find_program(CMAKE_HIP_COMPILER NAMES amdclang++ clang++ PATHS ${BURNISH_ROCM}/lib/llvm/bin ${BURNISH_ROCM}/llvm/bin
                 NO_DEFAULT_PATH)
    find_program(CMAKE_HIP_COMPILER NAMES clang++-21 clang++-20 clang++-19)
  endif()
  if(BURNISH_ROCM AND CMAKE_HIP_COMPILER AND NOT CMAKE_HIP_ARCHITECTURES)
    burnish_fit_to_hip_compiler(burnish_hip_targets ${CMAKE_HIP_COMPILER})
  endif()
  if(BURNISH_ROCM AND CMAKE_HIP_COMPILER AND burnish_hip_targets)
    set(CMAKE_HIP_ARCHITECTURES ${burnish_hip_targets})
    set(CMAKE_HIP_COMPILER_ROCM_ROOT ${BURNISH_ROCM})
    if(EXISTS ${BURNISH_ROCM}/conda-meta) # The system's clang must be told where each part is.
      set(CMAKE_HIP_FLAGS_INIT
          "--rocm-path=${BURNISH_ROCM} --rocm-device-lib-path=${BURNISH_ROCM}/lib/amdgcn/bitcode -L${BURNISH_ROCM}/lib")
    endif()
    enable_language(HIP)
  else()
    message(WARNING "No ROCm was found for ${burnish_hip_targets}, so this build cannot use an AMD GPU; see docs/amd.md")
  endif()
endif()
