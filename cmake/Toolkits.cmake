# Turns on the language of each GPU toolkit that is present.

option(BURNISH_CUDA "Build the CUDA back end if its toolkit is present" ON)
if(BURNISH_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    # Machine code for sm_80 to sm_90, and PTX that the driver compiles for newer cards.
    set(CMAKE_CUDA_ARCHITECTURES "80;90-real" CACHE STRING "The NVIDIA architectures to build for")
    enable_language(CUDA)
    if(CMAKE_VERSION VERSION_LESS 3.25.2) # It does not know nvcc's flag for C++20.
      set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
      set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    endif()
  else()
    unset(CMAKE_CUDA_COMPILER CACHE) # Look again next time.
    message(STATUS "nvcc is not on the PATH, so the CUDA back end is left out")
  endif()
endif()
