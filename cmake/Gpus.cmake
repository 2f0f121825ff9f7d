# Which GPUs to build for. It only asks the vendors' tools, so a test can run it as a script.

# Machine code for each generation. A driver compiles the PTX of sm_90 for any card that is newer still.
set(burnish_common_cuda_targets 75-real 80-real 86-real 89-real 90 100-real 120-real)
set(burnish_common_hip_targets gfx90a gfx942 gfx950 gfx1030 gfx1031 gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151
                               gfx1152 gfx1200 gfx1201)

# Sets `result` to the matches of `pattern` in what the first of these programs prints, without repeats.
function(burnish_ask result pattern)
  cmake_parse_arguments(ask "" "" "PROGRAMS;PATHS;ARGUMENTS" ${ARGN})
  find_program(program NAMES ${ask_PROGRAMS} PATHS ${ask_PATHS} NO_CACHE)
  set(matches "")
  if(program)
    execute_process(COMMAND ${program} ${ask_ARGUMENTS} OUTPUT_VARIABLE text RESULT_VARIABLE status ERROR_QUIET TIMEOUT 60)
    if(status EQUAL 0)
      string(REGEX MATCHALL "${pattern}" matches "${text}")
      list(REMOVE_DUPLICATES matches)
    endif()
  endif()
  set(${result} "${matches}" PARENT_SCOPE)
endfunction()

# This machine's NVIDIA GPUs that Burnish supports, as in 89-real.
function(burnish_find_nvidia_gpus result)
  burnish_ask(gpus "[0-9]+\\.[0-9]" PROGRAMS nvidia-smi PATHS /usr/lib/wsl/lib
              ARGUMENTS --query-gpu=compute_cap --format=csv,noheader)
  list(FILTER gpus EXCLUDE REGEX "^([0-6]\\.|7\\.[0-4])")
  list(TRANSFORM gpus REPLACE "\\.([0-9])" "\\1-real")
  set(${result} "${gpus}" PARENT_SCOPE)
endfunction()

# This machine's AMD GPUs, as in gfx1100. A processor is gfx000.
function(burnish_find_amd_gpus result rocm)
  burnish_ask(gpus "gfx[1-9][0-9a-f]+" PROGRAMS rocm_agent_enumerator amdgpu-arch offload-arch
              PATHS ${rocm}/bin ${rocm}/lib/llvm/bin ${rocm}/llvm/bin)
  if("$ENV{HSA_OVERRIDE_GFX_VERSION}" MATCHES "^([0-9]+)\\.([0-9])\\.([0-9])$") # The GPU will pass for this one.
    list(APPEND gpus gfx${CMAKE_MATCH_1}${CMAKE_MATCH_2}${CMAKE_MATCH_3})
    list(REMOVE_DUPLICATES gpus)
  endif()
  set(${result} "${gpus}" PARENT_SCOPE)
endfunction()

# In the list named `targets`, replaces each that `nvcc` does not know by machine code and PTX for the newest before it.
function(burnish_fit_to_nvcc targets nvcc)
  burnish_ask(known "[0-9]+" PROGRAMS ${nvcc} ARGUMENTS --list-gpu-arch)
  list(SORT known COMPARE NATURAL)
  set(fitted "")
  foreach(target IN LISTS ${targets})
    string(REGEX MATCH "^[0-9]+" number ${target})
    if(NOT number IN_LIST known)
      foreach(older IN LISTS known)
        if(older LESS number)
          set(target ${older})
        endif()
      endforeach()
      list(REMOVE_ITEM fitted ${target}-real)
      message(NOTICE "This nvcc does not know sm_${number}, so such a GPU gets the code of sm_${target}")
    endif()
    list(APPEND fitted ${target})
  endforeach()
  list(REMOVE_DUPLICATES fitted)
  set(${targets} "${fitted}" PARENT_SCOPE)
endfunction()

# Removes from the list named `targets` those that `compiler` does not know.
function(burnish_fit_to_hip_compiler targets compiler)
  set(fitted "")
  foreach(target IN LISTS ${targets})
    execute_process(COMMAND ${compiler} -x hip --offload-arch=${target} -nogpuinc -nogpulib -fsyntax-only /dev/null
                    RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
    if(status EQUAL 0)
      list(APPEND fitted ${target})
    else()
      message(NOTICE "This ROCm's compiler does not know ${target}, so that is left out")
    endif()
  endforeach()
  set(${targets} "${fitted}" PARENT_SCOPE)
endfunction()
